#include "run/names/candidates.h"

#include "base/memo.h"
#include "run/names/series.h"

/* Of the names that start alike, so many are compared with one. */
#define MAX_COMPARED_NAMES 512

typedef struct {
    const Listing *listing;
    const GRegex *pattern;
    PartNumber part;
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

static bool is_rolling_folder(const Entry *entry)
{
    return entry->kind == ENTRY_DIR && pattern_matches(&rolling_name, entry->name);
}

/* Whether a name that name_parse() turns down is worth cutting into fields. */
static bool may_surprise(const Entry *entry)
{
    static Pattern telling = {.source = "\\d|last|latest|final|best|^(?:checkpoint|ckpt)(?:\\.|$)"};
    if (is_rolling_folder(entry))
        return true;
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
    static Pattern numbered_state = {.source = "^\\d+\\.(?:state|opt|optim)$"};
    NameFields *fields = &candidate->fields;
    bool is_numbered = name_fields_ordering(fields) > 0;
    bool is_state = pattern_matches(&numbered_state, entry->name);
    fields->holds = is_state ? MAX(fields->holds, HOLDS_STATE) : fields->holds;
    bool is_labelled =
        is_state || has_unit(fields) || fields->flags & (SAYS_CHECKPOINT | SAYS_LAST | SAYS_BEST);
    if (entry->kind != ENTRY_DIR && candidate->name.format) {
        if (strstr(entry->name, "-of-") &&
            (has_unit(fields) || (is_numbered && !fields->is_unsure && !*fields->qualifier)))
            candidate->name.role = ROLE_NUMBERED;
        return is_numbered || name_fields_find(fields, FIELD_RANK);
    }
    if (entry->kind == ENTRY_DIR
            ? fields->is_unsure ||
                  (fields->flags & SAYS_DATA && !has_unit(fields) && !(fields->flags & SAYS_BEST))
            : has_suffix(entry->name) && !is_labelled)
        return false;
    candidate->is_unsure = true;
    candidate->name.role = role_by_words(fields, is_numbered ? ROLE_NUMBERED : ROLE_PLAIN);
    return is_numbered || candidate->name.role != ROLE_PLAIN || is_rolling_folder(entry) ||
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

/* 0 if the letter is no such multiple. */
static double multiple_at(const char *text)
{
    double multiple = *text == 'k' || *text == 'K'   ? 1e3
                      : *text == 'M' || *text == 'm' ? 1e6
                      : *text == 'B'                 ? 1e9
                                                     : 0;
    return multiple != 0 && !g_ascii_isalpha(text[1]) ? multiple : 0;
}

/* Whether it lies among names that differ from it in having a plain number, or k for M. */
static bool has_other_unit(const Listing *listing, const char *start, double multiple,
                           const char *rest)
{
    size_t len = strlen(start), first = listing_lower_bound(listing, start);
    for (size_t i = first; i < MIN(listing->count, first + MAX_COMPARED_NAMES); i++) {
        const char *name = listing->entries[i].name;
        if (!g_str_has_prefix(name, start))
            break;
        const char *end = name + len + strspn(name + len, "0123456789");
        double other = multiple_at(end);
        if (end > name + len && other != multiple && MIN(other, multiple) <= 1e3 &&
            g_str_equal(end + (other != 0), rest))
            return true;
    }
    return false;
}

/*
 * Writes out a count such as step_1.5M, or that of net_1M beside net_900k; else NULL. By itself,
 * gpt_125M is a model's size and vit_22k a data set.
 */
static char *spell_multiple(const Listing *listing, const char *name)
{
    static Pattern number = {.source =
                                 "(?<!\\d)(?<!\\d\\.)(\\d{1,6}(?:\\.\\d{1,3})?)[kmb](?![a-z\\d])"};
    static Pattern before = {.source = "(?:step|iter|iteration|update|token|frame)s?[-_=]?$"};
    static Pattern after = {.source = "^[-_](?:steps|iters|iterations|updates|tokens|frames)"};
    g_autoptr(GMatchInfo) match = NULL;
    int from, to;
    if (!g_regex_match(pattern_regex(&number), name, 0, &match) ||
        !g_match_info_fetch_pos(match, 1, &from, &to) || multiple_at(name + to) == 0)
        return NULL;
    double multiple = multiple_at(name + to);
    g_autofree char *start = g_strndup(name, (size_t)from);
    const char *rest = name + to + 1;
    bool is_count = pattern_matches(&before, start) || pattern_matches(&after, rest) ||
                    has_other_unit(listing, start, multiple, rest);
    return is_count ? g_strdup_printf("%s%.0f%s", start,
                                      g_ascii_strtod(name + from, NULL) * multiple, rest)
                    : NULL;
}

static bool admit(const Listing *listing, const GRegex *pattern, Candidate *candidate)
{
    const Entry *entry = &listing->entries[candidate->index];
    Name *name = &candidate->name;
    NameFields *fields = &candidate->fields;
    g_autofree char *in_full = pattern ? NULL : spell_multiple(listing, entry->name);
    const char *text = in_full ? in_full : entry->name;
    name_parse(text, entry->kind == ENTRY_DIR, pattern, name);
    if (name->role == ROLE_NONE && (pattern || !may_surprise(entry)))
        return false;
    name->stem = name->stem ? name->stem : g_strdup(text);
    g_autofree char *respelled = pattern ? NULL : spell_minus_one(listing, name->stem);
    name_fields_parse(respelled ? respelled : name->stem, fields);
    if (pattern) {
        fields->holds = name->role == ROLE_NUMBERED ? HOLDS_MODEL : fields->holds;
        return true;
    }
    if (fields->holds == HOLDS_SCRATCH || g_str_has_suffix(text, "~"))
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

/* Beside step_10/, _step_15/ is a save that has yet to be renamed. Alone, it is only a name. */
static void drop_underscored(GArray *all, const Listing *listing)
{
    g_autoptr(GHashTable) shapes = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < all->len; i++) {
        const Candidate *candidate = &g_array_index(all, Candidate, i);
        if (*listing->entries[candidate->index].name != '_')
            g_hash_table_add(shapes, candidate->fields.shape);
    }
    for (guint i = all->len; i-- > 0;) {
        const Candidate *candidate = &g_array_index(all, Candidate, i);
        if (*listing->entries[candidate->index].name == '_' &&
            g_hash_table_contains(shapes, candidate->fields.shape))
            g_array_remove_index(all, i);
    }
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
        if (is_keras_part(input->listing, input->listing->entries[i].name) ||
            !admit(input->listing, input->pattern, &candidate)) {
            candidate_clear(&candidate);
            continue;
        }
        if (g_strcmp0(candidate.fields.shape, input->part.shape) == 0)
            candidate.fields.fields[input->part.field].kind = FIELD_RANK;
        g_array_append_val(candidates->all, candidate);
    }
    if (!input->pattern)
        drop_underscored(candidates->all, input->listing);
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

Candidates *candidates_get(const Listing *listing, const GRegex *pattern, PartNumber part,
                           GError **error)
{
    static const MemoKind kind = {.build = build_candidates,
                                  .ref = g_atomic_rc_box_acquire,
                                  .unref = (GDestroyNotify)candidates_unref};
    g_autofree char *key =
        g_strdup_printf("%s %u %s/%s", listing->names_digest, part.field,
                        part.shape ? part.shape : "", pattern ? g_regex_get_pattern(pattern) : "");
    return memo_get(&kind, key, &(CandidatesInput){listing, pattern, part}, error);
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
