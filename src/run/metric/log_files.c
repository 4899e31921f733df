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

/* A spreadsheet may have quoted the cells, and put semicolons and decimal commas. */
static GStrv split_cells(const char *line, char separator)
{
    g_autofree char *marked = g_strdup(line);
    bool is_quoted = false;
    for (char *at = marked; *at; at++) {
        is_quoted ^= *at == '"';
        if (*at == separator && !is_quoted)
            *at = '\n';
    }
    GStrv cells = g_strsplit(marked, "\n", MAX_COLUMNS);
    for (char **cell = cells; *cell; cell++)
        g_strdelimit(g_strstrip(g_strdelimit(*cell, "\"", ' ')), ",", '.');
    return cells;
}

typedef struct {
    char separator;
    guint epoch, score;
} Columns;

/* The metric's name as the line has it, or NULL if this is no header with that metric. */
static char *read_header(const Run *run, const char *line, Columns *columns)
{
    columns->separator = (char)(strchr(line, ';') ? ';' : strchr(line, '\t') ? '\t' : ',');
    g_auto(GStrv) cells = split_cells(line, columns->separator);
    guint count = columns->epoch = columns->score = g_strv_length(cells);
    for (guint i = count; i-- > 0;) {
        if (g_ascii_strcasecmp(cells[i], "epoch") == 0)
            columns->epoch = i;
        else if (metric_is_wanted(run, cells[i]) ||
                 metric_is_wanted(run, g_strdelimit(cells[i], " ", '_')))
            columns->score = i;
    }
    return MAX(columns->epoch, columns->score) < count ? g_strdup(cells[columns->score]) : NULL;
}

/* timm's summary.csv: a header, perhaps under a title, then one row an epoch. */
bool metric_from_summary(Run *run, G_GNUC_UNUSED const Checkpoint *newest, Metric *metric,
                         GError **error)
{
    g_auto(GStrv) lines = read_history(run, SUMMARY_FILE, error);
    g_autofree char *name = NULL;
    Columns columns = {0};
    char **line = lines;
    while (line && *line && !name)
        name = read_header(run, *line++, &columns);
    if (!name)
        return lines != NULL;
    metric_describe(metric, name, DIRECTION_UNKNOWN, SUMMARY_FILE);
    for (; *line; line++) {
        g_auto(GStrv) cells = split_cells(*line, columns.separator);
        if (MAX(columns.epoch, columns.score) < g_strv_length(cells))
            metric_add_by_step(metric, sidecar_number(cells[columns.epoch]),
                               sidecar_number(cells[columns.score]));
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
