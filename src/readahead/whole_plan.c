#include "readahead/whole_plan.h"

WholePlan whole_plan_new(void)
{
    return (WholePlan){.ranges = g_array_new(FALSE, FALSE, sizeof(Range))};
}

void whole_plan_clear(WholePlan *plan)
{
    g_array_unref(plan->ranges);
}

static Range *range_at(const WholePlan *plan, guint index)
{
    return &g_array_index(plan->ranges, Range, index);
}

void whole_plan_add(WholePlan *plan, Range range)
{
    Range *last = plan->ranges->len ? range_at(plan, plan->ranges->len - 1) : NULL;
    if (last && last->offset + last->len == range.offset)
        last->len += range.len;
    else
        range_append(plan->ranges, range);
    plan->size += range.len;
}

static void begin_at(WholePlan *plan, uint64_t offset)
{
    for (guint i = 0; i < plan->ranges->len; i++) {
        const Range *range = range_at(plan, i);
        if (offset < range->offset + range->len) {
            plan->next = i;
            plan->skip = offset - MIN(offset, range->offset);
            return;
        }
    }
}

void whole_plan_extend(WholePlan *plan, uint64_t from, uint64_t total, GArray *requests)
{
    uint64_t wanted = MIN(range_top_up(plan->planned, total), plan->size - plan->planned);
    if (wanted > 0 && plan->planned == 0)
        begin_at(plan, from);
    plan->planned += wanted;
    while (wanted > 0) {
        const Range *range = range_at(plan, plan->next);
        Range request = {range->offset + plan->skip, MIN(wanted, range->len - plan->skip)};
        range_append(requests, request);
        wanted -= request.len;
        plan->skip += request.len;
        if (plan->skip == range->len) {
            plan->next = (plan->next + 1) % plan->ranges->len;
            plan->skip = 0;
        }
    }
}
