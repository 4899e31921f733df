#include "run/evidence.h"

#include "checkpoint/record.h"

#include <inttypes.h>
#include <math.h>

void evidence_clear(Evidence *evidence)
{
    g_clear_pointer(&evidence->reason, g_free);
    evidence->relation = ORDER_UNKNOWN;
}

bool evidence_doubt(const Run *run, const char *one, const char *other, const char *question,
                    const char *reason, const char *remedy, GError **error)
{
    return fail(error, CKPT_ERROR_UNSUPPORTED, "%s: cannot tell whether %s or %s %s: %s; %s",
                run->dir->name, one, other, question, reason, remedy);
}

bool evidence_check_single(const Run *run, const Checkpoint *checkpoint, GError **error)
{
    const GArray *files = checkpoint->layout ? checkpoint->layout->weight_candidates : NULL;
    if (!files || files->len < 2)
        return true;
    const char *one = g_array_index(files, FileRef, 0).entry->name;
    const char *other = g_array_index(files, FileRef, 1).entry->name;
    g_autofree char *question = g_strdup_printf("is the checkpoint %s", checkpoint->name);
    return !pattern_matches(&split_name, one) || !pattern_matches(&split_name, other) ||
           evidence_doubt(
               run, one, other, question, "a slash in their names has put both in one folder",
               "name the file itself, or put {step} before the slash in the trainer's filename",
               error);
}

int64_t evidence_saved_at(const Checkpoint *checkpoint)
{
    return checkpoint->layout && checkpoint->layout->mtime ? checkpoint->layout->mtime
                                                           : checkpoint->mtime;
}

Relation evidence_by_time(const Checkpoint *one, const Checkpoint *other)
{
    double gap = (double)evidence_saved_at(one) - (double)evidence_saved_at(other);
    return gap > CLOCK_SLACK ? ORDER_AHEAD : gap < -CLOCK_SLACK ? ORDER_BEHIND : ORDER_LEVEL;
}

static Relation relate(double one, double other)
{
    return one > other ? ORDER_AHEAD : one < other ? ORDER_BEHIND : ORDER_LEVEL;
}

static const char *leaf(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot ? dot + 1 : path;
}

static bool is_counter(const char *path)
{
    return pattern_matches(&counter_key, leaf(path));
}

static Unit unit_of(const char *path)
{
    static Pattern epoch = {.source = "epoch"};
    return pattern_matches(&epoch, leaf(path)) ? UNIT_EPOCH : UNIT_STEP;
}

/* Ultralytics sets the epoch to -1 once training has ended. */
static double count_of(const char *path, double value)
{
    return value == -1 && g_str_equal(path, "epoch") ? INFINITY : value;
}

bool evidence_has_counter(const Checkpoint *checkpoint, bool *has, GError **error)
{
    g_autoptr(GArray) record = record_get(checkpoint, error);
    *has = false;
    for (guint i = 0; record && i < record->len; i++)
        *has |= is_counter(g_array_index(record, Recorded, i).path);
    return record != NULL;
}

typedef struct {
    const Checkpoint *checkpoint;
    const Candidate *candidate;
    GArray *record;
} Side;

static void side_clear(Side *side)
{
    g_clear_pointer(&side->record, g_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Side, side_clear)

static bool side_open(const Run *run, const Checkpoint *checkpoint, Side *side, GError **error)
{
    *side = (Side){checkpoint, run_candidate_of(run, checkpoint), record_get(checkpoint, error)};
    return side->record != NULL;
}

/* Whether the number in its name counts progress, and not requeues or dates. */
static bool is_counted(const Run *run, const Side *side)
{
    const Series *series = side->candidate->series;
    return run_step_of(run, side->candidate) >= 0 && series && !series->is_composite &&
           (series->unit || !*side->candidate->fields.qualifier || series->groups->len > 1) &&
           (series->unit || series->tier != TIER_LOW);
}

static void by_key(const Side *one, const Side *other, const char *path, Evidence *evidence)
{
    double own = record_find(one->record, path), others = record_find(other->record, path);
    evidence->relation = relate(count_of(path, own), count_of(path, others));
    evidence->reason = g_strdup_printf("%s records %s %.15g, and %s %.15g", one->checkpoint->name,
                                       path, own, other->checkpoint->name, others);
}

/* Whether the checkpoint before `side` is as far from its name under that key. */
static bool agrees_before(Run *run, const Side *side, const Recorded *item, bool *agrees,
                          GError **error)
{
    const Series *series = side->candidate->series;
    const StepGroup *before = series_find(series, side->candidate->name.step) + 1;
    g_autoptr(GError) failure = NULL;
    const Checkpoint *earlier = before <= series_group(series, series->groups->len - 1)
                                    ? run_get_complete(run, before->candidates[0], &failure)
                                    : NULL;
    g_autoptr(GArray) record = earlier ? record_get(earlier, &failure) : NULL;
    *agrees = record && record_find(record, item->path) - (double)before->step ==
                            item->value - (double)side->candidate->name.step;
    return error_ignore_permanent(error, &failure);
}

/*
 * Trainers differ in counting from 0 or 1, so a key may be off by one. One that is not named like
 * a counter must agree with two names, since a setting such as max_steps agrees with the last.
 */
static bool by_agreeing_key(Run *run, const Side *one, const Side *other, Evidence *evidence,
                            GError **error)
{
    const char *chosen = NULL;
    int highest = 0;
    Unit unit = other->candidate->series->unit;
    for (guint i = 0; i < other->record->len; i++) {
        const Recorded *item = &g_array_index(other->record, Recorded, i);
        double offset = fabs(item->value - (double)other->candidate->name.step);
        if ((offset != 0 && offset != 1) || isnan(record_find(one->record, item->path)))
            continue;
        bool agrees = is_counter(item->path);
        int rank = 1 + (offset == 0) + 2 * !strchr(item->path, '.') + 4 * agrees +
                   8 * (agrees && unit == unit_of(item->path));
        if (rank > highest && !agrees && !agrees_before(run, other, item, &agrees, error))
            return false;
        if (rank > highest && agrees) {
            chosen = item->path;
            highest = rank;
        }
    }
    if (chosen)
        by_key(one, other, chosen, evidence);
    return true;
}

/* A step may start again in each epoch, unless it is called global. One that differs tells most. */
static void by_shared_counter(const Side *one, const Side *other, Evidence *evidence)
{
    static Pattern global = {.source = "global|updates"};
    const char *chosen = NULL;
    int highest = 0;
    for (guint i = 0; i < other->record->len; i++) {
        const Recorded *item = &g_array_index(other->record, Recorded, i);
        double own = record_find(one->record, item->path);
        if (isnan(own) || !is_counter(item->path))
            continue;
        int rank = 1 + !strchr(item->path, '.') + 2 * (unit_of(item->path) == UNIT_EPOCH) +
                   4 * pattern_matches(&global, item->path) + 8 * (own != item->value);
        if (rank > highest) {
            chosen = item->path;
            highest = rank;
        }
    }
    if (chosen)
        by_key(one, other, chosen, evidence);
}

/* For a run whose numbered files are bare weights. */
static void by_counter_and_name(const Side *counted, const Side *named, Evidence *evidence)
{
    Unit unit = named->candidate->series->unit;
    int64_t step = named->candidate->name.step;
    const Recorded *chosen = NULL;
    for (guint i = 0; i < counted->record->len; i++) {
        const Recorded *item = &g_array_index(counted->record, Recorded, i);
        if (!is_counter(item->path) || (unit && unit != unit_of(item->path)) ||
            (chosen && strchr(item->path, '.') && !strchr(chosen->path, '.')))
            continue;
        /* Of an epoch and a step, the name counts the one that is nearer to it. */
        if (!chosen ||
            fabs(log1p(fabs(item->value)) - log1p((double)step)) <
                fabs(log1p(fabs(chosen->value)) - log1p((double)step)) ||
            (strchr(chosen->path, '.') && !strchr(item->path, '.')))
            chosen = item;
    }
    if (!chosen)
        return;
    evidence->relation = relate(count_of(chosen->path, chosen->value), (double)step);
    evidence->reason = g_strdup_printf("%s records %s %.15g, and %s is numbered %" PRId64,
                                       counted->checkpoint->name, chosen->path, chosen->value,
                                       named->checkpoint->name, step);
}

static void by_names(const Side *one, const Side *other, Evidence *evidence)
{
    const Candidate *own = one->candidate, *others = other->candidate;
    if (own->series->unit != others->series->unit)
        return;
    evidence->relation = relate((double)own->name.step, (double)others->name.step);
    evidence->reason =
        g_strdup_printf("%s is numbered %" PRId64 ", and %s %" PRId64, one->checkpoint->name,
                        own->name.step, other->checkpoint->name, others->name.step);
}

bool evidence_by_progress(Run *run, const Checkpoint *one, const Checkpoint *other,
                          Evidence *evidence, GError **error)
{
    evidence_clear(evidence);
    g_auto(Side) own = {0}, others = {0};
    if (!side_open(run, one, &own, error) || !side_open(run, other, &others, error))
        return false;
    bool is_numbered = is_counted(run, &own), other_is_numbered = is_counted(run, &others);
    /* Two names of one series with one step are told apart only by a finer counter. */
    bool are_twins = own.candidate->series && own.candidate->series == others.candidate->series;
    if (other_is_numbered && !are_twins &&
        !(is_numbered && own.candidate->name.role == ROLE_NUMBERED) &&
        !by_agreeing_key(run, &own, &others, evidence, error))
        return false;
    if (!evidence->relation)
        by_shared_counter(&own, &others, evidence);
    if (!evidence->relation && is_numbered && other_is_numbered)
        by_names(&own, &others, evidence);
    if (!evidence->relation && other_is_numbered)
        by_counter_and_name(&own, &others, evidence);
    if (!evidence->relation && is_numbered) {
        by_counter_and_name(&others, &own, evidence);
        if (evidence->relation)
            evidence->relation = ORDER_AHEAD + ORDER_BEHIND - evidence->relation;
    }
    return true;
}
