#include "run/candidates.h"

#include "base/memo.h"

typedef struct {
    const Listing *listing;
    const GRegex *pattern;
} RosterInput;

static void candidate_clear(void *data)
{
    name_clear(&((Candidate *)data)->name);
}

static void family_free(void *data)
{
    Series *family = data;
    g_ptr_array_unref(family->candidates);
    g_array_unref(family->rungs);
    g_free(family);
}

static int by_step_descending(const void *a, const void *b)
{
    int64_t one = (*(Candidate *const *)a)->name.step, other = (*(Candidate *const *)b)->name.step;
    return (one < other) - (one > other);
}

static int format_of(const Candidate *candidate)
{
    return candidate->name.type ? (int)candidate->name.type->kind : -1;
}

/* Sorts the family. False if one step comes in two formats, as "x.pt" and "x.safetensors" do. */
static bool make_rungs(Series *family)
{
    g_ptr_array_sort(family->candidates, by_step_descending);
    const Candidate *const *all = (const Candidate *const *)family->candidates->pdata;
    bool is_uniform = true;
    for (guint i = 0; i < family->candidates->len; i++) {
        if (i == 0 || all[i]->name.step != all[i - 1]->name.step) {
            StepGroup rung = {all[i]->name.step, all + i, 0};
            g_array_append_val(family->rungs, rung);
        } else if (format_of(all[i]) != format_of(all[i - 1])) {
            is_uniform = false;
        }
        g_array_index(family->rungs, StepGroup, family->rungs->len - 1).count++;
    }
    return is_uniform;
}

/* Appends the families that `candidates` fall into, by name or by format. */
static void add_families(GPtrArray *families, const GPtrArray *candidates, bool by_format)
{
    g_autoptr(GHashTable) by_key = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) found = g_ptr_array_new();
    for (guint i = 0; i < candidates->len; i++) {
        Candidate *candidate = candidates->pdata[i];
        char *key = by_format ? g_strdup_printf("%d", format_of(candidate))
                              : g_strdup(candidate->name.family);
        Series *family = g_hash_table_lookup(by_key, key);
        if (!family) {
            family = g_new(Series, 1);
            *family = (Series){g_ptr_array_new(), g_array_new(FALSE, FALSE, sizeof(StepGroup))};
            g_ptr_array_add(found, family);
        }
        g_hash_table_insert(by_key, key, family);
        g_ptr_array_add(family->candidates, candidate);
    }
    for (guint i = 0; i < found->len; i++) {
        Series *family = found->pdata[i];
        if (make_rungs(family)) {
            g_ptr_array_add(families, family);
        } else {
            add_families(families, family->candidates, true);
            family_free(family);
        }
    }
}

static int likelihood(const Series *family)
{
    const Name *name = &((const Candidate *)family->candidates->pdata[0])->name;
    return 2 * !name->minor + !(name->type && name->type->vague);
}

static int by_likelihood(const void *a, const void *b)
{
    const Series *one = *(Series *const *)a, *other = *(Series *const *)b;
    int difference = likelihood(other) - likelihood(one);
    return difference ? difference : (int)other->rungs->len - (int)one->rungs->len;
}

static void *build_roster(void *data, size_t *cost, G_GNUC_UNUSED GError **error)
{
    const RosterInput *input = data;
    Candidates *roster = g_atomic_rc_box_new(Candidates);
    *roster = (Candidates){g_array_new(FALSE, FALSE, sizeof(Candidate)),
                           g_ptr_array_new_with_free_func(family_free), g_ptr_array_new()};
    g_array_set_clear_func(roster->candidates, candidate_clear);
    for (size_t i = 0; i < input->listing->count; i++) {
        const Entry *entry = &input->listing->entries[i];
        Candidate candidate = {.index = i};
        name_parse(entry->name, entry->kind == ENTRY_DIR, input->pattern, &candidate.name);
        if (candidate.name.role == ROLE_NONE)
            name_clear(&candidate.name);
        else
            g_array_append_val(roster->candidates, candidate);
    }
    g_autoptr(GPtrArray) numbered = g_ptr_array_new();
    for (guint i = 0; i < roster->candidates->len; i++) {
        Candidate *candidate = &g_array_index(roster->candidates, Candidate, i);
        g_ptr_array_add(candidate->name.role == ROLE_NUMBERED ? numbered : roster->unnumbered,
                        candidate);
    }
    add_families(roster->families, numbered, false);
    g_ptr_array_sort(roster->families, by_likelihood);
    *cost = 256 + (size_t)roster->candidates->len * 200;
    return roster;
}

static void roster_clear(void *data)
{
    Candidates *roster = data;
    g_ptr_array_unref(roster->families);
    g_ptr_array_unref(roster->unnumbered);
    g_array_unref(roster->candidates);
}

void candidates_unref(Candidates *roster)
{
    g_atomic_rc_box_release_full(roster, roster_clear);
}

Candidates *candidates_get(const Listing *listing, const GRegex *pattern, GError **error)
{
    static const MemoKind kind = {.build = build_roster,
                                  .ref = g_atomic_rc_box_acquire,
                                  .unref = (GDestroyNotify)candidates_unref};
    g_autofree char *key =
        g_strconcat(listing->names_digest, pattern ? g_regex_get_pattern(pattern) : NULL, NULL);
    return memo_get(&kind, key, &(RosterInput){listing, pattern}, error);
}

static int compare_index(const void *key, const void *element)
{
    size_t one = *(const size_t *)key, other = ((const Candidate *)element)->index;
    return (one > other) - (one < other);
}

const Candidate *candidates_find(const Candidates *roster, size_t index)
{
    const GArray *all = roster->candidates;
    return all->len ? bsearch(&index, all->data, all->len, sizeof(Candidate), compare_index) : NULL;
}

static int compare_step(const void *key, const void *element)
{
    int64_t one = *(const int64_t *)key, other = ((const StepGroup *)element)->step;
    return (one < other) - (one > other);
}

const StepGroup *series_find(const Series *family, int64_t step)
{
    return bsearch(&step, family->rungs->data, family->rungs->len, sizeof(StepGroup), compare_step);
}
