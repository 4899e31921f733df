/* Logs of many metrics, one record an epoch or a step. They serve when --metric names one. */
#include "run/metric/metric.h"

#include "base/json.h"
#include "checkpoint/sidecar.h"

#define MAX_COLUMNS 10000

static GStrv read_history(const Run *run, const char *name, GError **error)
{
    if (!run->options->metric)
        return fail_null(error, CKPT_ERROR_ABSENT, "no metric is asked for");
    g_autoptr(Blob) file = run_open_file(run, name, error);
    return file ? sidecar_read_lines(file, error) : NULL;
}

/* The index of the column of the wanted metric or of the epoch; or G_MAXUINT. */
static guint find_column(const Run *run, GStrv header, bool is_score)
{
    for (guint i = 0; header[i]; i++)
        if (is_score ? metric_is_wanted(run, header[i]) : !g_ascii_strcasecmp(header[i], "epoch"))
            return i;
    return G_MAXUINT;
}

/* timm's summary.csv: a header, then one row an epoch. */
bool metric_from_summary(Run *run, G_GNUC_UNUSED const Checkpoint *newest, Metric *metric,
                         GError **error)
{
    g_auto(GStrv) lines = read_history(run, SUMMARY_FILE, error);
    if (!lines || !*lines)
        return lines != NULL;
    g_auto(GStrv) header = g_strsplit(*lines, ",", MAX_COLUMNS);
    guint epoch = find_column(run, header, false), score = find_column(run, header, true);
    if (epoch == G_MAXUINT)
        return fail(error, CKPT_ERROR_FORMAT,
                    "%s/" SUMMARY_FILE ": its first line is not a comma-separated header with the "
                    "column 'epoch'; restore the file as the trainer wrote it",
                    run->dir->name);
    for (char **line = lines + 1; *line && score != G_MAXUINT; line++) {
        if (strchr(*line, '"'))
            return fail(error, CKPT_ERROR_FORMAT,
                        "%s/" SUMMARY_FILE ": has quoted cells; restore "
                        "the file as the trainer wrote it",
                        run->dir->name);
        g_auto(GStrv) cells = g_strsplit(*line, ",", MAX_COLUMNS);
        if (MAX(epoch, score) < g_strv_length(cells))
            metric_add_by_step(metric, sidecar_number(cells[epoch]), sidecar_number(cells[score]));
    }
    if (score != G_MAXUINT)
        metric_describe(metric, header[score], DIRECTION_UNKNOWN, SUMMARY_FILE);
    return true;
}

/* detectron2's metrics.json: one object a line, of which the last may be half written. */
bool metric_from_json_lines(Run *run, G_GNUC_UNUSED const Checkpoint *newest, Metric *metric,
                            GError **error)
{
    g_auto(GStrv) lines = read_history(run, JSON_LINES_FILE, error);
    for (char **line = lines; line && *line; line++) {
        g_autoptr(json_object) record = json_parse(JSON_LINES_FILE, *line, strlen(*line), NULL);
        double step, score;
        const char *key = metric_wanted_key(run, record);
        if (!key || !json_number(record, "iteration", &step) || !json_number(record, key, &score))
            continue;
        metric_add_by_step(metric, step, score);
        if (!metric->name)
            metric_describe(metric, key, DIRECTION_UNKNOWN, JSON_LINES_FILE);
    }
    return lines != NULL;
}
