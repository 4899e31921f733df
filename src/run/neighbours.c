#include "run/neighbours.h"

#include "base/time.h"
#include "checkpoint/likeness.h"
#include "checkpoint/numbered_parts.h"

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

static const Entry *find_json(const Run *run, const char *first, const char *second,
                              const char *third)
{
    g_autofree char *name = g_strconcat(first, second, third, ".json", NULL);
    const Entry *entry = listing_find(run->listing, name);
    return entry && entry->kind == ENTRY_FILE && entry->size <= MAX_RECORD_BYTES ? entry : NULL;
}

/* Beside model_10.pt: model_10.json, model_10.pt.json, meta_10.json or model_10_metrics.json. */
static const Entry *find_record(const Run *run, const char *name)
{
    static const char *const words[] = {"meta", "metadata", "metrics", "results", "eval", NULL};
    g_autofree char *stem = file_stem(name);
    const char *rest = stem + strcspn(stem, "-_0123456789");
    const Entry *entry = find_json(run, stem, "", "");
    entry = entry ? entry : find_json(run, name, "", "");
    for (const char *const *word = words; *word && !entry; word++) {
        entry = *rest ? find_json(run, *word, rest, "") : NULL;
        for (const char *const *joint = (const char *[]){"_", "-", ".", NULL}; *joint && !entry;
             joint++) {
            entry = find_json(run, stem, *joint, *word);
            entry = entry ? entry : find_json(run, *word, *joint, stem);
        }
    }
    return entry;
}

/* final_part1.pt may be the only part so far, which the numbered checkpoints then show. */
static bool is_slice(const Run *run, const Candidate *candidate)
{
    const GPtrArray *all = run->candidates->series;
    bool may_be = !candidate->series && name_fields_find(&candidate->fields, FIELD_RANK);
    for (guint i = 0; may_be && i < all->len; i++)
        if (((const Series *)all->pdata[i])->is_other_rank)
            return true;
    return candidate->is_slice;
}

/* The file with the lowest rank stands for those of the others. */
static bool attach_parts(const Run *run, const Candidate *candidate, Checkpoint *checkpoint,
                         GError **error)
{
    if (!checkpoint->file || (candidate->series && candidate->series->is_other_rank))
        return true;
    g_autoptr(GArray) files = g_array_new(FALSE, FALSE, sizeof(Part));
    for (guint i = 0; i < run->candidates->all->len && files->len <= MAX_PARTS; i++) {
        const Candidate *other = &g_array_index(run->candidates->all, Candidate, i);
        Part part = {run_entry(run, other),
                     numbered_parts_number(&candidate->fields, &other->fields)};
        if (part.number >= 0 && part.entry->kind == ENTRY_FILE &&
            other->name.format == candidate->name.format)
            g_array_append_val(files, part);
    }
    if (files->len == 0 || files->len > MAX_PARTS)
        return true;
    if (!(checkpoint->parts = parts_new(run->dir, run->listing, files, error)))
        return false;
    checkpoint->size = 0;
    for (guint i = 0; i < files->len; i++)
        checkpoint->size += g_array_index(files, Part, i).entry->size;
    checkpoint_extend_id(checkpoint, checkpoint->parts->id);
    return true;
}

bool neighbours_attach(const Run *run, const Candidate *candidate, Checkpoint *checkpoint,
                       GError **error)
{
    g_autoptr(GPtrArray) emas = g_ptr_array_new();
    if (!find_emas(run, candidate, checkpoint, emas, error))
        return false;
    checkpoint->step = run_step_of(run, candidate);
    checkpoint->is_slice = is_slice(run, candidate);
    if (checkpoint->is_slice)
        checkpoint_extend_id(checkpoint, "slice");
    if (checkpoint->is_slice && !attach_parts(run, candidate, checkpoint, error))
        return false;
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
