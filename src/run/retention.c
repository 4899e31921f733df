#include "run/retention.h"

#include "base/parallel.h"
#include "base/path.h"
#include "checkpoint/sidecar.h"
#include "run/best/best.h"
#include "run/latest.h"

static void keep_group(const Run *run, const StepGroup *group, GHashTable *kept)
{
    for (size_t i = 0; group && i < group->count; i++)
        g_hash_table_add(kept, g_strdup(run_entry(run, group->candidates[i])->name));
}

static void keep_step(const Run *run, int64_t step, GHashTable *kept)
{
    keep_group(run, run->series ? series_find(run->series, step) : NULL, kept);
}

static bool keep_first(Run *run, GPtrArray *(*order)(Run *, GError **), size_t count,
                       GHashTable *kept, GError **error)
{
    if (count == 0 || !run->series)
        return true;
    g_autoptr(GPtrArray) groups = order(run, error);
    g_autoptr(GPtrArray) first = groups ? run_first_complete(run, groups, count, error) : NULL;
    for (guint i = 0; first && i < first->len; i++)
        keep_step(run, ((const Checkpoint *)first->pdata[i])->step, kept);
    return first != NULL;
}

static bool keep_alias(Run *run, const Checkpoint *(*find)(Run *, GError **), GHashTable *kept,
                       GError **error)
{
    g_autoptr(GError) failure = NULL;
    const Checkpoint *checkpoint = find(run, &failure);
    if (checkpoint)
        g_hash_table_add(kept, g_strdup(checkpoint->name));
    return error_ignore_permanent(error, &failure);
}

/* A text file with a name, a path or a step in it. */
static bool keep_pointed_at(const Run *run, const char *pointer, GHashTable *kept, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Blob) file = run_open_file(run, pointer, &failure);
    g_auto(GStrv) lines = file ? sidecar_read_lines(file, &failure) : NULL;
    gint64 step;
    if (lines && *lines)
        g_hash_table_add(kept, g_strdup(path_base_name(*lines)));
    if (lines && *lines && g_ascii_string_to_signed(*lines, 10, 0, G_MAXINT64, &step, NULL))
        keep_step(run, step, kept);
    return error_ignore_permanent(error, &failure);
}

bool retention_find_kept(Run *run, const Retention *retention, GHashTable *kept, GError **error)
{
    /* DeepSpeed; MMEngine and detectron2; Megatron and verl. */
    const char *const pointers[] = {"latest", "last_checkpoint", tracker_file};
    for (size_t i = 0; i < G_N_ELEMENTS(pointers); i++)
        if (!keep_pointed_at(run, pointers[i], kept, error))
            return false;
    for (size_t i = 0; retention->every && i < run_step_count(run); i++)
        if (run_step_group(run, i)->step % retention->every == 0)
            keep_group(run, run_step_group(run, i), kept);
    g_autoptr(GError) failure = NULL;
    if (!keep_first(run, best_order, retention->best, kept, &failure))
        return error_is_permanent(failure)
                   ? fail(error, CKPT_ERROR_UNSUPPORTED, "--keep-best: %s", failure->message)
                   : error_propagate(error, &failure);
    return keep_first(run, latest_order, retention->last, kept, error) &&
           keep_alias(run, latest_find, kept, error) && keep_alias(run, best_find, kept, error);
}

typedef struct {
    Run *run;
    void **items; /* A Candidate, and then its Checkpoint or NULL. */
} Checks;

static bool check_complete(size_t index, void *data, GError **error)
{
    const Checks *checks = data;
    g_autoptr(GError) failure = NULL;
    checks->items[index] = (void *)run_get_complete(checks->run, checks->items[index], &failure);
    return error_ignore_permanent(error, &failure);
}

GPtrArray *retention_find_surplus(Run *run, GHashTable *kept, GError **error)
{
    g_autoptr(GPtrArray) surplus = g_ptr_array_new();
    for (guint i = run->series ? run->series->candidates->len : 0; i-- > 0;) {
        const Candidate *candidate = run->series->candidates->pdata[i];
        if (!g_hash_table_contains(kept, run_entry(run, candidate)->name))
            g_ptr_array_add(surplus, (void *)candidate);
    }
    if (!parallel_for(surplus->len, check_complete, &(Checks){run, surplus->pdata}, error))
        return NULL;
    while (g_ptr_array_remove(surplus, NULL))
        continue;
    return g_steal_pointer(&surplus);
}
