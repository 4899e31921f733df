/* Logs of many metrics, one record an epoch or a step. They serve when --metric names one. */
#include "run/metric.h"

#include "base/json.h"
#include "run/sidecar.h"

#define MAX_COLUMNS 10000

static GStrv read_history(const Run *run, const char *name, GError **error)
{
    if (!run->options->metric)
        return fail_null(error, CKPT_ERROR_ABSENT, "no metric is asked for");
    g_autoptr(Blob) file = run_open_file(run, name, error);
    return file ? sidecar_read_lines(file, error) : NULL;
}

/* A spreadsheet may have quoted the cells, and put semicolons and decimal commas. */
static GStrv split_cells(const char *line, const char *separator)
{
    GStrv cells = g_strsplit(line, separator, MAX_COLUMNS);
    for (char **cell = cells; *cell; cell++)
        g_strdelimit(g_strstrip(g_strdelimit(*cell, "\"", ' ')), ",", '.');
    return cells;
}

/* timm's summary.csv: a header, then one row an epoch, which the first column counts. */
bool metric_from_summary(Run *run, G_GNUC_UNUSED const Checkpoint *newest, Metric *metric,
                         GError **error)
{
    g_auto(GStrv) lines = read_history(run, SUMMARY_FILE, error);
    if (!lines || !*lines)
        return lines != NULL;
    const char *separator = strchr(*lines, ';') ? ";" : strchr(*lines, '\t') ? "\t" : ",";
    g_auto(GStrv) header = split_cells(*lines, separator);
    guint column = 1;
    while (header[column] && !metric_is_wanted(run, header[column]))
        column++;
    if (!header[column] || g_ascii_strcasecmp(header[0], "epoch") != 0)
        return true;
    metric_describe(metric, header[column], DIRECTION_UNKNOWN, SUMMARY_FILE);
    for (char **line = lines + 1; *line; line++) {
        g_auto(GStrv) cells = split_cells(*line, separator);
        if (column < g_strv_length(cells))
            metric_add_by_step(metric, sidecar_number(cells[0]), sidecar_number(cells[column]));
    }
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
        if (json_number(record, "iteration", &step) &&
            json_number(record, run->options->metric, &score))
            metric_add_by_step(metric, step, score);
    }
    if (g_hash_table_size(metric->by_step) > 0)
        metric_describe(metric, run->options->metric, DIRECTION_UNKNOWN, JSON_LINES_FILE);
    return lines != NULL;
}
