#include "run/candidates.h"

#include "base/memo.h"

typedef struct {
    const Listing *listing;
    const GRegex *pattern;
} CandidatesInput;

static void series_free(void *data)
{
    Series *series = data;
    g_ptr_array_unref(series->candidates);
    g_array_unref(series->groups);
    g_free(series);
}

static int by_step_descending(const void *a, const void *b)
{
    int64_t one = (*(Candidate *const *)a)->name.step, other = (*(Candidate *const *)b)->name.step;
    return (one < other) - (one > other);
}

static const char *format_of(const Candidate *candidate)
{
    return candidate->name.format ? candidate->name.format->name : "";
}

/* Sorts the series. False if one step comes in two formats, as "x.pt" and "x.safetensors" do. */
static bool make_groups(Series *series)
{
    g_ptr_array_sort(series->candidates, by_step_descending);
    const Candidate *const *all = (const Candidate *const *)series->candidates->pdata;
    bool is_uniform = true;
    for (guint i = 0; i < series->candidates->len; i++) {
        if (i == 0 || all[i]->name.step != all[i - 1]->name.step) {
            StepGroup group = {all[i]->name.step, all + i, 0};
            g_array_append_val(series->groups, group);
        } else if (!g_str_equal(format_of(all[i]), format_of(all[i - 1]))) {
            is_uniform = false;
        }
        g_array_index(series->groups, StepGroup, series->groups->len - 1).count++;
    }
    return is_uniform;
}

/* Appends the series that `candidates` fall into, by name or by format. */
static void add_series(GPtrArray *all_series, const GPtrArray *candidates, bool by_format)
{
    g_autoptr(GHashTable) by_key = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) found = g_ptr_array_new();
    for (guint i = 0; i < candidates->len; i++) {
        Candidate *candidate = candidates->pdata[i];
        char *key = g_strdup(by_format ? format_of(candidate) : candidate->name.series);
        Series *series = g_hash_table_lookup(by_key, key);
        if (!series) {
            series = g_new(Series, 1);
            *series = (Series){g_ptr_array_new(), g_array_new(FALSE, FALSE, sizeof(StepGroup)),
                               candidate->name.low_priority};
            g_ptr_array_add(found, series);
        }
        g_hash_table_insert(by_key, key, series);
        g_ptr_array_add(series->candidates, candidate);
    }
    for (guint i = 0; i < found->len; i++) {
        Series *series = found->pdata[i];
        if (make_groups(series)) {
            g_ptr_array_add(all_series, series);
        } else {
            add_series(all_series, series->candidates, true);
            series_free(series);
        }
    }
}

static int likelihood(const Series *series)
{
    const Name *name = &((const Candidate *)series->candidates->pdata[0])->name;
    return 2 * !name->low_priority + !(name->format && name->format->is_ambiguous);
}

static int by_likelihood(const void *a, const void *b)
{
    const Series *one = *(Series *const *)a, *other = *(Series *const *)b;
    int difference = likelihood(other) - likelihood(one);
    return difference ? difference : (int)other->groups->len - (int)one->groups->len;
}

static void *build_candidates(void *data, size_t *cost, G_GNUC_UNUSED GError **error)
{
    const CandidatesInput *input = data;
    Candidates *candidates = g_atomic_rc_box_new(Candidates);
    *candidates = (Candidates){g_array_new(FALSE, FALSE, sizeof(Candidate)),
                               g_ptr_array_new_with_free_func(series_free), g_ptr_array_new()};
    g_array_set_clear_func(candidates->all, (GDestroyNotify)name_clear);
    for (size_t i = 0; i < input->listing->count; i++) {
        const Entry *entry = &input->listing->entries[i];
        Candidate candidate = {.index = i};
        name_parse(entry->name, entry->kind == ENTRY_DIR, input->pattern, &candidate.name);
        if (candidate.name.role == ROLE_NONE)
            name_clear(&candidate.name);
        else
            g_array_append_val(candidates->all, candidate);
    }
    g_autoptr(GPtrArray) numbered = g_ptr_array_new();
    for (guint i = 0; i < candidates->all->len; i++) {
        Candidate *candidate = &g_array_index(candidates->all, Candidate, i);
        g_ptr_array_add(candidate->name.role == ROLE_NUMBERED ? numbered : candidates->unnumbered,
                        candidate);
    }
    add_series(candidates->series, numbered, false);
    g_ptr_array_sort(candidates->series, by_likelihood);
    *cost = 256 + (size_t)candidates->all->len * 200;
    return candidates;
}

static void candidates_clear(void *data)
{
    Candidates *candidates = data;
    g_ptr_array_unref(candidates->series);
    g_ptr_array_unref(candidates->unnumbered);
    g_array_unref(candidates->all);
}

void candidates_unref(Candidates *candidates)
{
    g_atomic_rc_box_release_full(candidates, candidates_clear);
}

Candidates *candidates_get(const Listing *listing, const GRegex *pattern, GError **error)
{
    static const MemoKind kind = {.build = build_candidates,
                                  .ref = g_atomic_rc_box_acquire,
                                  .unref = (GDestroyNotify)candidates_unref};
    g_autofree char *key =
        g_strconcat(listing->names_digest, pattern ? g_regex_get_pattern(pattern) : NULL, NULL);
    return memo_get(&kind, key, &(CandidatesInput){listing, pattern}, error);
}

static int compare_index(const void *key, const void *element)
{
    size_t one = *(const size_t *)key, other = ((const Candidate *)element)->index;
    return (one > other) - (one < other);
}

const Candidate *candidates_find(const Candidates *candidates, size_t index)
{
    const GArray *all = candidates->all;
    return all->len ? bsearch(&index, all->data, all->len, sizeof(Candidate), compare_index) : NULL;
}

static int compare_step(const void *key, const void *element)
{
    int64_t one = *(const int64_t *)key, other = ((const StepGroup *)element)->step;
    return (one < other) - (one > other);
}

const StepGroup *series_find(const Series *series, int64_t step)
{
    return bsearch(&step, series->groups->data, series->groups->len, sizeof(StepGroup),
                   compare_step);
}
