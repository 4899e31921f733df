#include "readahead/plan.h"

#include "cache/cache.h"

/* How many bytes to ask for, for each byte of evidence. */
#define GAIN 48
#define LEAST_WINDOW_TO_ALIGN (4 * CACHE_SEGMENT)

struct Plan {
    GArray *steps; /* FileRange */
    uint64_t size, asked;
    guint next;    /* The step in which the next request begins, */
    uint64_t skip; /* and how far into it. */
};

static void clear_step(void *step)
{
    blob_unref(((FileRange *)step)->file);
}

Plan *plan_new(void)
{
    Plan *plan = g_new0(Plan, 1);
    plan->steps = g_array_new(FALSE, FALSE, sizeof(FileRange));
    g_array_set_clear_func(plan->steps, clear_step);
    return plan;
}

void plan_free(Plan *plan)
{
    if (plan)
        g_array_unref(plan->steps);
    g_free(plan);
}

static FileRange *step_at(const Plan *plan, guint index)
{
    return &g_array_index(plan->steps, FileRange, index);
}

void plan_add(Plan *plan, Blob *file, Range range)
{
    guint count = plan->steps->len;
    FileRange *last = plan->next < count ? step_at(plan, count - 1) : NULL;
    if (last && last->file == file && last->range.offset + last->range.len == range.offset) {
        last->range.len += range.len;
    } else if (range.len > 0) {
        FileRange step = {file ? blob_ref(file) : NULL, range};
        g_array_append_val(plan->steps, step);
    }
    plan->size += range.len;
}

uint64_t plan_size(const Plan *plan)
{
    return plan->size;
}

void plan_extend(Plan *plan, uint64_t consumed, uint64_t evidence, uint64_t limit, GArray *requests)
{
    uint64_t window = MIN(evidence * GAIN, limit);
    uint64_t goal = MIN(plan->asked + range_top_up(plan->asked, consumed + window), plan->size);
    while (plan->asked < goal) {
        const FileRange *step = step_at(plan, plan->next);
        Range part = {step->range.offset + plan->skip, goal - plan->asked};
        /* Or a segment would come in two short requests. */
        if (window >= LEAST_WINDOW_TO_ALIGN)
            part.len += -(part.offset + part.len) % CACHE_SEGMENT;
        part.len = MIN(part.len, step->range.len - plan->skip);
        g_array_append_vals(requests, &(FileRange){step->file, part}, 1);
        plan->asked += part.len;
        plan->skip += part.len;
        if (plan->skip == step->range.len) {
            plan->next++;
            plan->skip = 0;
        }
    }
}
