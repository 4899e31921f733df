#include "run/names/candidates.h"

#include "base/memo.h"
#include "run/names/series.h"

typedef struct {
    const Listing *listing;
    const GRegex *pattern;
} CandidatesInput;

static void candidate_clear(void *data)
{
    name_clear(&((Candidate *)data)->name);
    name_fields_clear(&((Candidate *)data)->fields);
}

static bool has_unit(const NameFields *fields)
{
    return name_fields_find(fields, FIELD_STEP) || name_fields_find(fields, FIELD_EPOCH);
}

static bool has_suffix(const char *name)
{
    static Pattern suffix = {.source = "\\.[a-z][a-z\\d]*$"};
    return pattern_matches(&suffix, name);
}

static Role role_by_words(const NameFields *fields, Role otherwise)
{
    return fields->flags & SAYS_LAST   ? ROLE_LAST
           : fields->flags & SAYS_BEST ? ROLE_BEST
                                       : otherwise;
}

/* Whether a name that name_parse() turns down is worth cutting into fields. */
static bool may_surprise(const Entry *entry)
{
    static Pattern telling = {.source = "\\d|last|latest|final|best|^(?:checkpoint|ckpt)(?:\\.|$)"};
    if (*entry->name == '.' || !pattern_matches(&telling, entry->name) ||
        pattern_matches(&temporary_name, entry->name))
        return false;
    if (entry->kind == ENTRY_DIR)
        return !pattern_matches(&model_folder_name, entry->name);
    return file_format_of(entry->name) || !pattern_matches(&other_suffix_name, entry->name);
}

/* For such a name: a part that lies beside checkpoints, or what content may show to be one. */
static bool admit_unknown(const Entry *entry, Candidate *candidate)
{
    const NameFields *fields = &candidate->fields;
    bool is_numbered = name_fields_ordering(fields) > 0;
    bool is_labelled =
        has_unit(fields) || fields->flags & (SAYS_CHECKPOINT | SAYS_LAST | SAYS_BEST);
    if (entry->kind != ENTRY_DIR && candidate->name.format) {
        if (strstr(entry->name, "-of-") && has_unit(fields))
            candidate->name.role = ROLE_NUMBERED;
        return is_numbered || name_fields_find(fields, FIELD_RANK);
    }
    if (entry->kind == ENTRY_DIR
            ? fields->is_unsure || (fields->flags & SAYS_DATA && !has_unit(fields))
            : has_suffix(entry->name) && !is_labelled)
        return false;
    candidate->is_unsure = true;
    candidate->name.role = role_by_words(fields, is_numbered ? ROLE_NUMBERED : ROLE_PLAIN);
    return is_numbered || candidate->name.role != ROLE_PLAIN ||
           (entry->kind != ENTRY_DIR && !*fields->qualifier);
}

/* For ckpt-1.pt beside ckpt10.pt, or for epoch_-1.pt: a stem that says "last" instead; or NULL. */
static char *spell_minus_one(const Listing *listing, const char *stem)
{
    if (!g_str_has_suffix(stem, "-1"))
        return NULL;
    g_autofree char *start = g_strndup(stem, strlen(stem) - 2);
    g_autofree char *first = g_strconcat(start, "0", NULL);
    size_t at = listing_lower_bound(listing, first), len = strlen(start);
    const char *next = at < listing->count ? listing->entries[at].name : "";
    bool is_minus = len > 0 && !g_ascii_isdigit(start[len - 1]) && g_str_has_prefix(next, start) &&
                    g_ascii_isdigit(next[len]);
    return is_minus ? g_strconcat(start, " last", NULL) : NULL;
}

static bool admit(const Listing *listing, const GRegex *pattern, Candidate *candidate)
{
    const Entry *entry = &listing->entries[candidate->index];
    Name *name = &candidate->name;
    NameFields *fields = &candidate->fields;
    name_parse(entry->name, entry->kind == ENTRY_DIR, pattern, name);
    if (name->role == ROLE_NONE && (pattern || !may_surprise(entry)))
        return false;
    name->stem = name->stem ? name->stem : g_strdup(entry->name);
    g_autofree char *respelled = pattern ? NULL : spell_minus_one(listing, name->stem);
    name_fields_parse(respelled ? respelled : name->stem, fields);
    if (pattern) {
        fields->holds = name->role == ROLE_NUMBERED ? HOLDS_MODEL : fields->holds;
        return true;
    }
    if (fields->holds == HOLDS_SCRATCH)
        return false;
    if (name->role == ROLE_NONE)
        return admit_unknown(entry, candidate);
    bool is_numbered = name_fields_ordering(fields) > 0;
    if (!is_numbered)
        name->step = -1;
    candidate->is_unsure = is_numbered && name->step < 0 && !has_unit(fields) &&
                           !name_fields_find(fields, FIELD_DATE) &&
                           (fields->is_unsure || !(fields->flags & SAYS_CHECKPOINT));
    name->role =
        role_by_words(fields, is_numbered && !candidate->is_unsure ? ROLE_NUMBERED : ROLE_PLAIN);
    return true;
}

/* NAME_00001.weights.h5 beside NAME.weights.json, which is the checkpoint. */
static bool is_keras_part(const Listing *listing, const char *name)
{
    static Pattern part = {.source = "_\\d{5}\\.weights\\.h5$"};
    if (!text_has_suffix(name, ".h5") || !pattern_matches(&part, name))
        return false;
    g_autofree char *index =
        g_regex_replace_literal(pattern_regex(&part), name, -1, 0, ".weights.json", 0, NULL);
    return listing_find(listing, index) != NULL;
}

static void link_versions(GArray *all, const Listing *listing)
{
    g_autoptr(GHashTable) firsts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < all->len; i++) {
        Candidate *candidate = &g_array_index(all, Candidate, i);
        const char *name = listing->entries[candidate->index].name;
        g_autofree char *stem = file_stem(name);
        /* --pattern may take the N of -vN for the step. */
        char *key = g_strdup_printf("%s%s/%" G_GINT64_FORMAT, candidate->name.stem,
                                    name + strlen(stem), candidate->name.step);
        Candidate *first = g_hash_table_lookup(firsts, key);
        candidate->first_version = first ? first : candidate;
        if (first) {
            candidate->next_version = first->next_version;
            first->next_version = candidate;
        }
        g_hash_table_insert(firsts, key, (void *)candidate->first_version);
    }
}

static const Field *unnumbered_rank(const Candidate *candidate)
{
    return name_fields_ordering(&candidate->fields) > 0
               ? NULL
               : name_fields_find(&candidate->fields, FIELD_RANK);
}

/* Of final.rank_0.pt and final.rank_1.pt, the first stands for both, and has no views. */
static void mark_unnumbered_ranks(GArray *all)
{
    g_autoptr(GHashTable) lowest = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < all->len; i++) {
        Candidate *candidate = &g_array_index(all, Candidate, i);
        const Candidate *known = g_hash_table_lookup(lowest, candidate->fields.shape);
        if (unnumbered_rank(candidate) &&
            (!known || unnumbered_rank(candidate)->value < unnumbered_rank(known)->value))
            g_hash_table_insert(lowest, candidate->fields.shape, candidate);
    }
    for (guint i = 0; i < all->len; i++) {
        Candidate *candidate = &g_array_index(all, Candidate, i);
        Candidate *first = unnumbered_rank(candidate)
                               ? g_hash_table_lookup(lowest, candidate->fields.shape)
                               : NULL;
        if (first && first->first_version != candidate->first_version &&
            unnumbered_rank(first)->value <= 1) {
            first->is_slice = true;
            candidate->name.role = ROLE_NONE;
        }
    }
}

static void *build_candidates(void *data, size_t *cost, G_GNUC_UNUSED GError **error)
{
    const CandidatesInput *input = data;
    Candidates *candidates = g_atomic_rc_box_new(Candidates);
    *candidates =
        (Candidates){g_array_new(FALSE, FALSE, sizeof(Candidate)), NULL, g_ptr_array_new()};
    g_array_set_clear_func(candidates->all, candidate_clear);
    for (size_t i = 0; i < input->listing->count; i++) {
        Candidate candidate = {.index = i};
        if (!is_keras_part(input->listing, input->listing->entries[i].name) &&
            admit(input->listing, input->pattern, &candidate))
            g_array_append_val(candidates->all, candidate);
        else
            candidate_clear(&candidate);
    }
    link_versions(candidates->all, input->listing);
    mark_unnumbered_ranks(candidates->all);
    g_autoptr(GPtrArray) numbered = g_ptr_array_new();
    for (guint i = 0; i < candidates->all->len; i++) {
        Candidate *candidate = &g_array_index(candidates->all, Candidate, i);
        Role role = candidate->name.role;
        if (input->pattern ? role == ROLE_NUMBERED : name_fields_ordering(&candidate->fields) > 0)
            g_ptr_array_add(numbered, candidate);
        if (role != ROLE_NUMBERED && role != ROLE_NONE)
            g_ptr_array_add(candidates->unnumbered, candidate);
    }
    candidates->series = series_build(numbered, input->pattern != NULL);
    *cost = 256 + (size_t)candidates->all->len * (sizeof(Candidate) + 200);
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
