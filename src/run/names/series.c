#include "run/names/series.h"

#define MASK(kind) (1U << (kind))
#define ALWAYS_SPLIT (MASK(FIELD_NAME) | MASK(FIELD_FOLD) | MASK(FIELD_RANK))
/* The digits that a step has room for. */
#define STEP_DIGITS 18

const Candidate *series_first(const Series *series)
{
    return series->candidates->pdata[0];
}

const StepGroup *series_group(const Series *series, size_t index)
{
    return &g_array_index(series->groups, StepGroup, index);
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

bool series_group_is_mixed(const StepGroup *group)
{
    for (size_t i = 1; i < group->count; i++)
        if (group->candidates[i]->first_version != group->candidates[0]->first_version)
            return true;
    return false;
}

static void series_free(void *data)
{
    Series *series = data;
    g_ptr_array_unref(series->candidates);
    g_array_unref(series->groups);
    g_free(series->fold);
    g_free(series);
}

static Candidate *at(const GPtrArray *members, guint index)
{
    return members->pdata[index];
}

/* Which of the names' fields order them, the weightiest first. All have the same kinds. */
typedef struct {
    unsigned fields[MAX_FIELDS];
    unsigned count;
} Order;

static int highest_first(const void *a, const void *b, void *data)
{
    const Order *order = data;
    for (unsigned i = 0; i < order->count; i++) {
        int64_t one = (*(Candidate *const *)a)->fields.fields[order->fields[i]].value;
        int64_t other = (*(Candidate *const *)b)->fields.fields[order->fields[i]].value;
        if (one != other)
            return one < other ? 1 : -1;
    }
    return 0;
}

static bool differs_from_previous(const GPtrArray *members, guint index, Order *order)
{
    return index == 0 ||
           highest_first(&members->pdata[index - 1], &members->pdata[index], order) != 0;
}

static guint count_values(const GPtrArray *members, unsigned field)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (guint i = 0; i < members->len; i++)
        g_hash_table_add(seen, &at(members, i)->fields.fields[field].value);
    return g_hash_table_size(seen);
}

static FieldKind kind_at(const GPtrArray *members, unsigned field)
{
    return at(members, 0)->fields.fields[field].kind;
}

static bool has_kind(const GPtrArray *members, const Order *order, FieldKind kind)
{
    for (unsigned i = 0; i < order->count; i++)
        if (kind_at(members, order->fields[i]) == kind)
            return true;
    return false;
}

/* Dates weigh most, a step or a batch least, and the rest count from the left. */
static Order find_order(const GPtrArray *members, bool only_varying)
{
    static const int weights[] = {
        [FIELD_EPOCH] = 1, [FIELD_NUMBER] = 1, [FIELD_STEP] = 2, [FIELD_BATCH] = 2};
    const NameFields *fields = &at(members, 0)->fields;
    bool has_batch = name_fields_find(fields, FIELD_BATCH) && name_fields_find(fields, FIELD_EPOCH);
    Order order = {0};
    for (int weight = 0; weight <= 3; weight++) {
        bool after_step = false;
        for (unsigned i = 0; i < fields->count; i++) {
            FieldKind kind = fields->fields[i].kind;
            after_step |= kind == FIELD_STEP;
            if (kind > FIELD_NUMBER ||
                (kind == FIELD_NUMBER && after_step ? 3 : weights[kind]) != weight)
                continue;
            if (!only_varying || (has_batch && (kind == FIELD_EPOCH || kind == FIELD_BATCH)) ||
                count_values(members, i) > 1)
                order.fields[order.count++] = i;
        }
    }
    return order;
}

/* The one called the step, else the epoch, else a date, else the last. */
static unsigned main_field(const GPtrArray *members, const Order *order)
{
    static const FieldKind kinds[] = {FIELD_STEP, FIELD_EPOCH, FIELD_DATE};
    for (size_t k = 0; k < G_N_ELEMENTS(kinds); k++)
        for (unsigned i = 0; i < order->count; i++)
            if (kind_at(members, order->fields[i]) == kinds[k])
                return order->fields[i];
    return order->fields[order->count - 1];
}

/* Whether that one field keeps the sorted members apart, and in their order. */
static bool can_be_step(const GPtrArray *members, Order *order, unsigned field)
{
    for (guint i = 1; i < members->len; i++)
        if (differs_from_previous(members, i, order) &&
            at(members, i - 1)->fields.fields[field].value <=
                at(members, i)->fields.fields[field].value)
            return false;
    return true;
}

static int count_digits(int64_t number)
{
    return number < 10 ? 1 : 1 + count_digits(number / 10);
}

/*
 * Each number gets a fixed share of the digits, so that a step keeps its meaning as the run grows:
 * epoch 2, batch 100 is 2000000100. False if one does not fit.
 */
static bool join_steps(const GPtrArray *members, const Order *order)
{
    const Field *lead = &at(members, 0)->fields.fields[order->fields[0]];
    int lead_digits = lead->kind == FIELD_DATE ? count_digits(lead->value)
                      : order->count == 2      ? 9
                                               : 4;
    int width = MIN(9, (STEP_DIGITS - lead_digits) / (int)(order->count - 1));
    int64_t scale = 1;
    for (int i = 0; i < width; i++)
        scale *= 10;
    for (guint i = 0; i < members->len; i++) {
        int64_t step = 0;
        for (unsigned j = 0; j < order->count; j++) {
            int64_t value = at(members, i)->fields.fields[order->fields[j]].value;
            if ((j > 0 && value >= scale) || step > (G_MAXINT64 - value) / scale)
                return false;
            step = step * scale + value;
        }
        at(members, i)->name.step = step;
    }
    return true;
}

static Tier tier_of(const Series *series)
{
    const Candidate *first = series_first(series);
    const NameFields *fields = &first->fields;
    if (first->name.role == ROLE_NONE)
        return TIER_NEVER;
    if (fields->holds != HOLDS_MODEL)
        return TIER_BESIDE;
    if (first->name.low_priority)
        return TIER_LOW;
    if (first->is_unsure && !series->unit &&
        (first->name.format || !(fields->flags & (SAYS_CHECKPOINT | SAYS_GENERATOR))))
        return TIER_UNSURE;
    if (first->name.role == ROLE_LAST || first->name.role == ROLE_BEST)
        return TIER_LAST_OR_BEST;
    return first->is_unsure ? TIER_UNSURE_LABELLED : TIER_USUAL;
}

static int by_step_descending(const void *a, const void *b)
{
    int64_t one = (*(Candidate *const *)a)->name.step, other = (*(Candidate *const *)b)->name.step;
    return (one < other) - (one > other);
}

/* Takes `draft`, whose candidates have their steps. */
static void finish(GPtrArray *all, Series draft)
{
    Series *series = g_memdup2(&draft, sizeof draft);
    GPtrArray *members = g_ptr_array_ref(series->candidates);
    g_ptr_array_sort(members, by_step_descending);
    series->groups = g_array_new(FALSE, FALSE, sizeof(StepGroup));
    bool are_round = members->len > 1;
    for (guint i = 0; i < members->len; i++) {
        Candidate *member = at(members, i);
        member->series = series;
        are_round &= member->name.step % 50 == 0;
        StepGroup group = {member->name.step, (const Candidate *const *)members->pdata + i, 0};
        if (i == 0 || member->name.step != at(members, i - 1)->name.step)
            g_array_append_val(series->groups, group);
        g_array_index(series->groups, StepGroup, series->groups->len - 1).count++;
    }
    /* Jobs' numbers are not all round. */
    for (guint i = 0; i < members->len; i++)
        at(members, i)->name.is_surely_step |=
            series->unit || (are_round && !at(members, i)->is_unsure);
    series->fold = name_fields_key(&series_first(series)->fields, MASK(FIELD_FOLD));
    series->tier = tier_of(series);
    g_ptr_array_add(all, series);
}

typedef char *(*KeyOf)(const Candidate *candidate, unsigned kinds);

/* An array of arrays, each with the members that have one key, in the order of their first. */
static GPtrArray *partition(const GPtrArray *members, KeyOf key_of, unsigned kinds)
{
    GPtrArray *parts = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    g_autoptr(GHashTable) by_key = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < members->len; i++) {
        char *key = key_of(at(members, i), kinds);
        GPtrArray *part = g_hash_table_lookup(by_key, key);
        if (!part)
            g_ptr_array_add(parts, part = g_ptr_array_new());
        g_hash_table_insert(by_key, key, part);
        g_ptr_array_add(part, at(members, i));
    }
    return parts;
}

static char *key_of_fields(const Candidate *candidate, unsigned kinds)
{
    g_autofree char *values = name_fields_key(&candidate->fields, kinds);
    return g_strconcat(candidate->is_unsure ? "?" : "", candidate->fields.shape, values, NULL);
}

static char *key_of_format(const Candidate *candidate, G_GNUC_UNUSED unsigned kinds)
{
    return g_strdup(candidate->name.format ? candidate->name.format->name : "");
}

/* Splits it if one step comes in two formats, as "x.pt" and "x.safetensors" do. */
static void finish_by_format(GPtrArray *all, Series draft)
{
    g_autoptr(GPtrArray) parts = partition(draft.candidates, key_of_format, 0);
    g_ptr_array_sort(draft.candidates, by_step_descending);
    bool is_mixed = false;
    for (guint i = 1; i < draft.candidates->len && parts->len > 1; i++) {
        const Name *one = &at(draft.candidates, i - 1)->name,
                   *other = &at(draft.candidates, i)->name;
        is_mixed |= one->step == other->step && one->format != other->format;
    }
    for (guint i = 0; i < (is_mixed ? parts->len : 1); i++) {
        draft.candidates = is_mixed ? parts->pdata[i] : draft.candidates;
        finish(all, draft);
    }
}

static void add_series(GPtrArray *all, GPtrArray *members);

/* False if that would leave them together, or each on its own. */
static bool split_by(GPtrArray *all, const GPtrArray *members, FieldKind kind, guint most)
{
    g_autoptr(GPtrArray) parts = partition(members, key_of_fields, MASK(kind));
    if (parts->len == 1 || parts->len > most)
        return false;
    for (guint i = 0; i < parts->len; i++) {
        for (guint j = 0; kind == FIELD_DATE && i > 0 && j < ((GPtrArray *)parts->pdata[i])->len;
             j++)
            at(parts->pdata[i], j)->name.low_priority = true;
        add_series(all, parts->pdata[i]);
    }
    return true;
}

static void use_as_step(Series *draft, unsigned field)
{
    FieldKind kind = kind_at(draft->candidates, field);
    draft->unit = kind == FIELD_STEP ? UNIT_STEP : kind == FIELD_EPOCH ? UNIT_EPOCH : UNIT_UNKNOWN;
    draft->is_composite = kind == FIELD_DATE;
    for (guint i = 0; i < draft->candidates->len; i++)
        at(draft->candidates, i)->name.step = at(draft->candidates, i)->fields.fields[field].value;
}

/* A shard's number looks like any other, so content must tell whether one that varies is that. */
static const Candidate *find_maybe_other_part(const GPtrArray *members, const Order *order)
{
    const NameFields *fields = &at(members, 0)->fields;
    for (unsigned i = 0; i < order->count; i++) {
        Order one = {{order->fields[i]}, 1};
        if (kind_at(members, one.fields[0]) != FIELD_NUMBER ||
            (name_fields_ordering(fields) == 1 && !at(members, 0)->is_unsure &&
             fields->flags & SAYS_CHECKPOINT))
            continue;
        for (guint j = 1; j < members->len; j++)
            if (differs_from_previous(members, j, &one))
                return at(members, j);
    }
    return NULL;
}

static bool is_clock(const GPtrArray *members, const Order *order)
{
    for (unsigned i = 0; i < order->count; i++)
        if (kind_at(members, order->fields[i]) != FIELD_NUMBER)
            return false;
    for (guint i = 1; i < members->len; i++)
        if (strlen(at(members, i)->name.stem) != strlen(at(members, 0)->name.stem))
            return false;
    return order->count > 1;
}

/* The members' names differ only in numbers that order them, and in settings. */
static void add_series(GPtrArray *all, GPtrArray *members)
{
    Order order = find_order(members, true);
    if (order.count == 0) {
        Order constant = find_order(members, false);
        order = (Order){{main_field(members, &constant)}, 1};
    }
    g_ptr_array_sort_with_data(members, highest_first, &order);
    guint steps = 0, checkpoints = 0;
    for (guint i = 0; i < members->len; i++) {
        steps += differs_from_previous(members, i, &order);
        checkpoints += at(members, i)->first_version == at(members, i);
    }
    if (steps < checkpoints && split_by(all, members, FIELD_SETTING, checkpoints - 1))
        return;

    Series draft = {.candidates = members,
                    .maybe_other_part = find_maybe_other_part(members, &order)};
    unsigned field = main_field(members, &order);
    bool repeats = false, has_step = has_kind(members, &order, FIELD_STEP);
    for (unsigned i = 0; i < order.count; i++)
        repeats |= count_values(members, order.fields[i]) < steps;
    bool has_date = has_kind(members, &order, FIELD_DATE);
    bool is_joined = order.count > 1 && (has_kind(members, &order, FIELD_BATCH) ||
                                         (has_date && kind_at(members, field) == FIELD_DATE &&
                                          has_kind(members, &order, FIELD_NUMBER)));
    if (!is_joined && repeats && !can_be_step(members, &order, field) &&
        kind_at(members, field) == FIELD_EPOCH)
        field = order.fields[order.count - 1];
    if (!is_joined && can_be_step(members, &order, field)) {
        use_as_step(&draft, field);
    } else if (!is_joined && !repeats && !has_date &&
               (has_step || !has_kind(members, &order, FIELD_EPOCH))) {
        const Candidate *from_left = at(members, 0);
        use_as_step(&draft, field);
        g_ptr_array_sort(members, by_step_descending);
        draft.disputed = at(members, 0) != from_left ? from_left : NULL;
    } else if (has_date && (has_step || has_kind(members, &order, FIELD_EPOCH)) &&
               !can_be_step(members, &order, order.fields[0]) &&
               split_by(all, members, FIELD_DATE, G_MAXUINT)) {
        return;
    } else if (!is_joined && can_be_step(members, &order, order.fields[0])) {
        use_as_step(&draft, order.fields[0]);
    } else if (join_steps(members, &order)) {
        draft.is_composite = true;
    } else {
        /* Those that share this number are then told apart by what they record. */
        use_as_step(&draft, order.fields[0]);
    }
    draft.is_clock = is_clock(members, &order);
    /* fairseq's checkpoint_3_1200 and the like are known by their whole name. */
    draft.unit = draft.unit || draft.is_composite ? draft.unit : at(members, 0)->name.unit;
    finish_by_format(all, draft);
}

/* Among the series from `first` on, whose names differ in a rank. LoRA's rank8 is no such thing. */
static void mark_ranks(GPtrArray *all, guint first)
{
    int64_t lowest = G_MAXINT64, highest = -1;
    for (guint i = first; i < all->len; i++) {
        const Field *rank = name_fields_find(&series_first(all->pdata[i])->fields, FIELD_RANK);
        if (!rank)
            return;
        lowest = MIN(lowest, rank->value);
        highest = MAX(highest, rank->value);
    }
    g_autofree char *lead = NULL;
    for (guint i = first; i < all->len && lowest <= 1; i++) {
        Series *series = all->pdata[i];
        g_autofree char *ranks = name_fields_key(&series_first(series)->fields, MASK(FIELD_RANK));
        lead = lead ? lead : g_strdup(ranks);
        series->is_other_rank = !g_str_equal(ranks, lead);
        for (guint j = 0; j < series->candidates->len; j++)
            at(series->candidates, j)->is_slice = highest > 0;
        series->tier = series->is_other_rank ? TIER_NEVER : series->tier;
    }
}

static int lowest_rank_first(const void *a, const void *b)
{
    const NameFields *one = &(*(Candidate *const *)a)->fields,
                     *other = &(*(Candidate *const *)b)->fields;
    for (unsigned i = 0; i < one->count; i++)
        if (one->fields[i].kind == FIELD_RANK && one->fields[i].value != other->fields[i].value)
            return one->fields[i].value < other->fields[i].value ? -1 : 1;
    return 0;
}

static int by_likelihood(const void *a, const void *b)
{
    const Series *one = *(Series *const *)a, *other = *(Series *const *)b;
    int difference = (int)one->tier - (int)other->tier;
    if (difference == 0)
        difference = (int)series_first(one)->fields.holds - (int)series_first(other)->fields.holds;
    return difference ? difference : (int)other->groups->len - (int)one->groups->len;
}

GPtrArray *series_build(const GPtrArray *numbered, bool by_pattern)
{
    GPtrArray *all = g_ptr_array_new_with_free_func(series_free);
    if (by_pattern) {
        g_autoptr(GPtrArray) members = g_ptr_array_copy((GPtrArray *)numbered, NULL, NULL);
        if (members->len > 0)
            finish_by_format(all, (Series){.candidates = members});
        return all;
    }
    g_autoptr(GPtrArray) trainings =
        partition(numbered, key_of_fields, ALWAYS_SPLIT & ~MASK(FIELD_RANK));
    for (guint i = 0; i < trainings->len; i++) {
        g_ptr_array_sort(trainings->pdata[i], lowest_rank_first);
        g_autoptr(GPtrArray) ranks = partition(trainings->pdata[i], key_of_fields, ALWAYS_SPLIT);
        guint first = all->len;
        for (guint j = 0; j < ranks->len; j++)
            add_series(all, ranks->pdata[j]);
        mark_ranks(all, first);
    }
    g_ptr_array_sort(all, by_likelihood);
    return all;
}
