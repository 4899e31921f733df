#include "run/metric/metric.h"

#include "base/log.h"
#include "base/memo.h"
#include "checkpoint/undecoded.h"

#include <math.h>

#define JOINED "name\n"

Trust metric_trust(const char *name)
{
    static Pattern training = {.source = "(?:^|[^a-z])train"};
    if (pattern_matches(&held_out_metric, name) && !pattern_matches(&training, name))
        return TRUST_HELD_OUT;
    return pattern_matches(&training_metric, name) && !pattern_matches(&running_metric, name)
               ? TRUST_TRAINING
           : pattern_matches(&training, name) ? TRUST_TRAINING
                                              : TRUST_UNSAID;
}

static const char *without_eval(const char *name)
{
    size_t len = strlen("eval_");
    return g_ascii_strncasecmp(name, "eval_", len) == 0 ? name + len : name;
}

bool metric_is_wanted(const Run *run, const char *name)
{
    const char *wanted = run->options->metric;
    if (!wanted)
        return true;
    g_autofree char *in_path = g_strdelimit(g_strdup(name), "/", '_');
    return g_ascii_strcasecmp(without_eval(wanted), without_eval(name)) == 0 ||
           g_ascii_strcasecmp(without_eval(wanted), without_eval(in_path)) == 0;
}

const char *metric_wanted_key(const Run *run, json_object *record)
{
    if (!run->options->metric || !json_object_is_type(record, json_type_object))
        return NULL;
    if (json_object_object_get_ex(record, run->options->metric, NULL))
        return run->options->metric;
    struct json_object_iter member;
    json_object_object_foreachC(record, member)
    {
        if (strchr(member.key, '/') && metric_is_wanted(run, member.key))
            return member.key;
    }
    return NULL;
}

void metric_describe(Metric *metric, const char *name, Direction direction, const char *origin)
{
    metric->name = g_strdup(name);
    metric->direction = direction;
    metric->trust = metric_trust(name);
    metric->origin = g_strdup(origin);
}

/* The path is the training host's, which may have been Windows. */
void metric_add_by_name(Metric *metric, const char *path, double score)
{
    g_autofree char *slashed = g_strdelimit(g_strdup(path), "\\", '/');
    g_auto(GStrv) parts = g_strsplit(slashed, "/", -1);
    score = isnan(score) ? INFINITY : score;
    /* A metric such as val/loss in a file's name makes a folder of the name's start. */
    for (char **part = parts; *part; part++)
        if (!part[1] || strchr(*part, '='))
            g_hash_table_insert(metric->by_name, g_strdup(*part), g_memdup2(&score, sizeof score));
}

void metric_add_by_step(Metric *metric, double step, double score)
{
    if (!(step >= 0 && step < 0x1p63))
        return;
    int64_t key = (int64_t)step;
    score = isnan(score) ? INFINITY : score;
    g_hash_table_insert(metric->by_step, g_memdup2(&key, sizeof key),
                        g_memdup2(&score, sizeof score));
}

/* For epoch=1-val/loss=0.3.ckpt, which is a folder and a file, both joined; else NULL. */
static char *scored_name(const Checkpoint *checkpoint)
{
    const FileRef *weights = checkpoint->layout ? &checkpoint->layout->weights : NULL;
    if (!weights || !weights->entry || !strchr(weights->entry->name, '='))
        return NULL;
    g_autofree char *stem = file_stem(weights->entry->name);
    return g_strdelimit(g_build_path("/", checkpoint->name, weights->subdir->path, stem, NULL), "/",
                        '_');
}

static double score_in(const char *text, const char *metric)
{
    g_autoptr(GArray) pairs = name_metrics(text ? text : "");
    const NameMetric *pair = name_find_metric(pairs, metric);
    return !pair ? NAN : isnan(pair->value) ? INFINITY : pair->value;
}

static bool read_joined_name(const Checkpoint *checkpoint, const char *path, double *score,
                             G_GNUC_UNUSED GError **error)
{
    g_autofree char *text = scored_name(checkpoint);
    *score = score_in(text, path + strlen(JOINED));
    return true;
}

/* Of several, one whose name gives a direction comes first, and then one on held-out data. */
static bool metric_from_name(Run *run, const Checkpoint *newest, Metric *metric,
                             G_GNUC_UNUSED GError **error)
{
    static Pattern lightning = {.source = "(?:epoch|step)="};
    const Candidate *candidate = run_candidate_of(run, newest);
    g_autofree char *joined = scored_name(newest);
    const char *text = joined ? joined : candidate->name.stem;
    g_autoptr(GArray) pairs = name_metrics(text);
    const NameMetric *chosen = NULL;
    int highest = -1;
    for (guint i = 0; i < pairs->len; i++) {
        const NameMetric *pair = &g_array_index(pairs, NameMetric, i);
        int rank =
            4 * (name_direction(pair->name) != DIRECTION_UNKNOWN) + (int)metric_trust(pair->name);
        if (rank > highest && metric_is_wanted(run, pair->name) &&
            (run->options->metric || !pattern_matches(&not_metric_name, pair->name) ||
             (run->options->direction && g_str_has_prefix(pair->name, "neg")))) {
            chosen = pair;
            highest = rank;
        }
    }
    if (!chosen)
        return true;
    metric_describe(metric, chosen->name, DIRECTION_UNKNOWN, "file name");
    metric->in_name = true;
    metric->may_be_negated = chosen->value < 0 && name_direction(chosen->name) == DIRECTION_MIN &&
                             memchr(text + chosen->start, '=', chosen->end - chosen->start) &&
                             !pattern_matches(&lightning, text);
    if (joined) {
        metric->read = read_joined_name;
        metric->path = g_strconcat(JOINED, chosen->name, NULL);
    }
    return true;
}

static void metric_clear(void *data)
{
    Metric *metric = data;
    g_free(metric->name);
    g_free(metric->origin);
    g_free(metric->path);
    g_hash_table_unref(metric->by_name);
    g_hash_table_unref(metric->by_step);
}

void metric_unref(Metric *metric)
{
    g_atomic_rc_box_release_full(metric, metric_clear);
}

static Metric *metric_new(void)
{
    Metric *metric = g_atomic_rc_box_new0(Metric);
    metric->read = record_read;
    metric->by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    metric->by_step = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
    return metric;
}

static Metric *fail_unknown(const Run *run, const char *no_direction, GError **error)
{
    if (no_direction && !*no_direction)
        return fail_null(error, CKPT_ERROR_ABSENT,
                         "%s: whether the scores in the names should be high or low is not "
                         "recorded; say so with --metric=:max or --metric=:min",
                         run->dir->name);
    if (no_direction)
        return fail_null(error, CKPT_ERROR_ABSENT,
                         "%s: whether '%s' should be high or low is not recorded; say so with "
                         "--metric=:max or --metric=:min",
                         run->dir->name, no_direction);
    if (run->options->metric)
        return fail_null(error, CKPT_ERROR_ABSENT,
                         "%s: no metric '%s' is recorded; correct --metric or the ckptfs.conf",
                         run->dir->name, run->options->metric);
    return fail_null(error, CKPT_ERROR_ABSENT,
                     "%s: no metric is recorded; name one with --metric=NAME", run->dir->name);
}

typedef struct {
    Run *run;
    const Checkpoint *newest;
} MetricInput;

static void *build_metric(void *data, size_t *cost, GError **error)
{
    static const MetricSource sources[] = {
        metric_from_trainer_state, metric_from_lightning,  metric_from_score_keys,
        metric_from_summary,       metric_from_json_lines, metric_from_name,
        metric_from_scalar,
    };
    const MetricInput *input = data;
    g_autofree char *no_direction = NULL;
    g_autoptr(Metric) chosen = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(sources) && !(chosen && (chosen->trust >= TRUST_HELD_OUT ||
                                                                 input->run->options->metric));
         i++) {
        g_autoptr(Metric) metric = metric_new();
        g_autoptr(GError) failure = NULL;
        bool ok = sources[i](input->run, input->newest, metric, &failure);
        if (error_is_permanent(failure) && !error_is(failure, CKPT_ERROR_ABSENT))
            log_warning("%s; no metric is taken from it", failure->message);
        if (!error_ignore_permanent(error, &failure))
            return NULL;
        if (!ok || !metric->name)
            continue;
        if (input->run->options->direction)
            metric->direction = input->run->options->direction;
        if (!metric->direction)
            metric->direction = name_direction(metric->name);
        if (!metric->direction && !no_direction)
            no_direction = g_strdup(metric->name);
        if (metric->direction && (!chosen || metric->trust > chosen->trust)) {
            g_clear_pointer(&chosen, metric_unref);
            chosen = g_steal_pointer(&metric);
        }
    }
    if (!chosen)
        return fail_unknown(input->run, no_direction, error);
    *cost =
        (size_t)128 * (g_hash_table_size(chosen->by_name) + g_hash_table_size(chosen->by_step) + 8);
    return g_steal_pointer(&chosen);
}

Metric *metric_find(Run *run, const Checkpoint *newest, GError **error)
{
    static const MemoKind kind = {.build = build_metric,
                                  .ref = g_atomic_rc_box_acquire,
                                  .unref = (GDestroyNotify)metric_unref};
    g_autoptr(GString) key = g_string_new(NULL);
    g_string_printf(key, "%s\n%s\n%d", newest->id, run->listing->digest,
                    (int)run->options->direction);
    if (run->options->metric)
        g_string_append_printf(key, "\n%s", run->options->metric);
    return memo_get(&kind, key->str, &(MetricInput){run, newest}, error);
}

/* If a folder's own record agrees with the table, it need not be checked, which costs far more. */
static bool is_confirmed(const Metric *metric, Run *run, const Candidate *candidate, double score,
                         GError **error)
{
    g_autoptr(GError) failure = NULL;
    const Checkpoint *checkpoint = run_get(run, candidate, &failure);
    double own = NAN;
    if (checkpoint && !checkpoint_is_undecoded(checkpoint))
        record_number(checkpoint, metric->read, metric->path, &own, &failure);
    if (error_is(failure, CKPT_ERROR_IO) || error_is(failure, CKPT_ERROR_WOULD_BLOCK))
        return error_propagate(error, &failure);
    return own == score;
}

bool metric_score(const Metric *metric, Run *run, const Candidate *candidate, double *score,
                  GError **error)
{
    const char *name = run_entry(run, candidate)->name;
    const double *known = g_hash_table_lookup(metric->by_name, name);
    if (!known && candidate->series && candidate->series == run->series)
        known = g_hash_table_lookup(metric->by_step, &candidate->name.step);
    /* NeMo names its last checkpoint with the score of an earlier evaluation. */
    bool is_stale = candidate->name.role == ROLE_LAST && text_has_suffix(name, ".ckpt");
    *score = known                          ? *known
             : metric->in_name && !is_stale ? score_in(candidate->name.stem, metric->name)
                                            : NAN;
    bool is_in_table = g_hash_table_size(metric->by_step) > 0 && candidate->series == run->series;
    if (!metric->path || (!metric->prefers_own && (!isnan(*score) || is_in_table)))
        return true;
    g_autoptr(GError) failure = NULL;
    if (is_in_table && !isnan(*score) && is_confirmed(metric, run, candidate, *score, &failure))
        return true;
    if (failure)
        return error_propagate(error, &failure);
    const Checkpoint *checkpoint = run_get_complete(run, candidate, &failure);
    /* A score from the table is not worth decoding an archive to confirm. */
    if (checkpoint && is_in_table && checkpoint_is_undecoded(checkpoint))
        return true;
    if (checkpoint)
        checkpoint = run_unpack(run, checkpoint, &failure);
    if (!checkpoint)
        return run_may_skip(error, &failure);
    return record_number(checkpoint, metric->read, metric->path, score, error);
}
