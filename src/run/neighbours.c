#include "run/neighbours.h"

#include "base/time.h"
#include "checkpoint/likeness.h"

#include <math.h>

/* An unnumbered EMA that was saved longer before or after the model is of another step. */
#define SAME_SAVE (600 * NANO)
#define MAX_RECORD_BYTES (1 << 20)

/* A file named E is an EMA only if it has the model's shapes, and not an encoder's. */
static bool is_ema_of(const Run *run, const Checkpoint *checkpoint, const Candidate *other,
                      bool *is_ema, GError **error)
{
    *is_ema = other->fields.holds == HOLDS_EMA;
    if (*is_ema || !(other->fields.flags & SAYS_E) || other->fields.holds != HOLDS_MODEL)
        return true;
    g_autoptr(Checkpoint) file =
        checkpoint_open(run->dir, run_entry(run, other), &other->name, run->options, error);
    Likeness likeness = LIKENESS_UNKNOWN;
    bool ok = file && likeness_compare(checkpoint, file, &likeness, error);
    *is_ema = likeness >= LIKENESS_SAME_SHAPES;
    return ok;
}

/* model_ema.pt beside model.pt. But best_ema.pt is the EMA's own best, and not the best's EMA. */
static void find_unnumbered_emas(const Run *run, const Candidate *candidate, GPtrArray *emas)
{
    const Entry *own = run_entry(run, candidate);
    for (guint i = 0; i < run->candidates->unnumbered->len && candidate->name.role != ROLE_BEST;
         i++) {
        const Candidate *other = run->candidates->unnumbered->pdata[i];
        const Entry *entry = run_entry(run, other);
        if (other->fields.holds == HOLDS_EMA && !other->series && other->name.format &&
            entry->kind == ENTRY_FILE && other->name.role == candidate->name.role &&
            g_str_equal(other->fields.qualifier, candidate->fields.qualifier) &&
            fabs((double)entry->mtime - (double)own->mtime) < (double)SAME_SAVE)
            g_ptr_array_add(emas, (void *)entry);
    }
}

/* Adds the entries of the EMAs that were saved beside it: by NeMo's rule, or with its step. */
static bool find_emas(const Run *run, const Candidate *candidate, const Checkpoint *checkpoint,
                      GPtrArray *emas, GError **error)
{
    g_autofree char *stem = file_stem(checkpoint->name);
    g_autofree char *name = g_strconcat(stem, "-EMA", checkpoint->name + strlen(stem), NULL);
    const Entry *sibling = listing_find(run->listing, name);
    const Series *own = candidate->series;
    if (sibling && sibling->kind == ENTRY_FILE)
        g_ptr_array_add(emas, (void *)sibling);
    if (!sibling && !own && candidate->fields.holds == HOLDS_MODEL)
        find_unnumbered_emas(run, candidate, emas);
    if (sibling || !own || own->tier >= TIER_BESIDE || candidate->fields.flags & SAYS_E)
        return true;
    for (guint i = 0; i < run->candidates->series->len; i++) {
        const Series *series = run->candidates->series->pdata[i];
        const StepGroup *group = series_find(series, candidate->name.step);
        if (series->is_other_rank || !g_str_equal(series->fold, own->fold) ||
            (series->unit && own->unit && series->unit != own->unit))
            continue;
        for (size_t j = 0; group && j < group->count; j++) {
            const Candidate *other = group->candidates[j];
            bool is_ema = false;
            if (run_entry(run, other)->kind == ENTRY_FILE &&
                (other->name.role == ROLE_BEST) == (candidate->name.role == ROLE_BEST) &&
                (!*other->fields.qualifier || !*candidate->fields.qualifier ||
                 g_str_equal(other->fields.qualifier, candidate->fields.qualifier)) &&
                !is_ema_of(run, checkpoint, other, &is_ema, error))
                return false;
            if (is_ema)
                g_ptr_array_add(emas, (void *)run_entry(run, other));
        }
    }
    return true;
}

/* model_10.json or meta_10.json beside model_10.pt. */
static const Entry *find_record(const Run *run, const char *name)
{
    static const char *const starts[] = {"", "meta", "metadata", "metrics", "results"};
    g_autofree char *stem = file_stem(name);
    const char *rest = stem + strcspn(stem, "-_0123456789");
    for (size_t i = 0; i < G_N_ELEMENTS(starts) && (i == 0 || *rest); i++) {
        g_autofree char *text = g_strconcat(starts[i], i ? rest : stem, ".json", NULL);
        const Entry *entry = listing_find(run->listing, text);
        if (entry && entry->kind == ENTRY_FILE && entry->size <= MAX_RECORD_BYTES)
            return entry;
    }
    return NULL;
}

bool neighbours_attach(const Run *run, const Candidate *candidate, Checkpoint *checkpoint,
                       GError **error)
{
    g_autoptr(GPtrArray) emas = g_ptr_array_new();
    if (!find_emas(run, candidate, checkpoint, emas, error))
        return false;
    checkpoint->step = run_step_of(run, candidate);
    checkpoint->is_slice = candidate->is_slice;
    if (checkpoint->is_slice)
        checkpoint_extend_id(checkpoint, "slice");
    const Entry *record = checkpoint->file ? find_record(run, checkpoint->name) : NULL;
    if (record && !(checkpoint->record_file = dir_open_blob(run->dir, record, error)))
        return false;
    if (record)
        checkpoint_extend_id(checkpoint, checkpoint->record_file->id);
    if (emas->len > 1 && !checkpoint->ema_files) {
        checkpoint->ema_files =
            g_strdup_printf("%s, %s%s", ((Entry *)emas->pdata[0])->name,
                            ((Entry *)emas->pdata[1])->name, emas->len > 2 ? " and more" : "");
        checkpoint_extend_id(checkpoint, checkpoint->ema_files);
    }
    return emas->len != 1 ||
           (checkpoint->ema_file = dir_open_blob(run->dir, emas->pdata[0], error));
}
