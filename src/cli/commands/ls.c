/* ckptfs ls [PATH] */
#include "base/text.h"
#include "cli/command.h"
#include "cli/term/table.h"

#include <math.h>

#define SPARK_WIDTH 48
#define SPARK_LEVELS 8

static char *format_number(json_object *object, const char *key)
{
    double number;
    return json_number(object, key, &number) ? g_strdup_printf("%.6g", number) : NULL;
}

static char *format_count(json_object *object, const char *key)
{
    return g_strdup(json_object_get_string(json_member(object, key, json_type_int)));
}

static bool locale_is_utf8(void)
{
    static const char *const names[] = {"LC_ALL", "LC_CTYPE", "LANG"};
    static Pattern utf8 = {.source = "utf-?8"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        const char *locale = g_getenv(names[i]);
        if (locale && *locale)
            return pattern_matches(&utf8, locale);
    }
    return false;
}

/* One mark for each score, or for the mean of several in a long run. */
static char *draw_sparkline(const double *scores, guint count)
{
    guint width = MIN(count, SPARK_WIDTH);
    double means[SPARK_WIDTH] = {0}, low = INFINITY, high = -INFINITY;
    for (guint i = 0; i < width; i++) {
        guint first = i * count / width, end = (i + 1) * count / width;
        for (guint j = first; j < end; j++)
            means[i] += scores[j] / (end - first);
        low = fmin(low, means[i]);
        high = fmax(high, means[i]);
    }
    GString *line = g_string_new(NULL);
    bool has_blocks = locale_is_utf8();
    for (guint i = 0; i < width; i++) {
        double height = (means[i] - low) / (high - low);
        int level = (int)lround((isfinite(height) ? height : 0.5) * (SPARK_LEVELS - 1));
        g_string_append_unichar(line, has_blocks ? 0x2581 + level : "_.-:=+*#"[level]);
    }
    return g_string_free(line, FALSE);
}

static void print_metric(json_object *run)
{
    json_object *metric = json_member(run, "metric", json_type_object);
    g_autoptr(GArray) scores = g_array_new(FALSE, FALSE, sizeof(double));
    JSON_FOR_EACH (row, run, "checkpoints") {
        double score;
        if (json_member(row, "step", json_type_int) && json_number(row, "metric", &score))
            g_array_append_val(scores, score);
    }
    if (!metric)
        return;
    output_text(STYLE_BOLD, "%s  ", json_text(metric, "name"));
    if (scores->len > 1) {
        const double *all = (const double *)scores->data;
        g_autofree char *line = draw_sparkline(all, scores->len);
        output_text(STYLE_PLAIN, "%.6g %s %.6g  ", all[0], line, all[scores->len - 1]);
    }
    bool is_min = g_strcmp0(json_text(metric, "direction"), "min") == 0;
    output_line(STYLE_DIM, "(%s is better; from %s)", is_min ? "lower" : "higher",
                json_text(metric, "origin"));
}

/* The reason without the checkpoint's address in front, which its row already shows. */
static const char *shorten(const char *reason, const char *source)
{
    if (!source || !g_str_has_prefix(reason, source) || !reason[strlen(source)])
        return reason;
    reason += strlen(source);
    return reason + strspn(reason, "/: ");
}

/* Where it is stored, without the name that its row already shows. */
static char *format_source(json_object *row)
{
    const char *source = json_text(row, "source");
    g_autofree char *end = g_strconcat("/", json_text(row, "name"), NULL);
    if (!source || !g_str_has_suffix(source, end))
        return g_strdup(source);
    return g_strndup(source, strlen(source) - strlen(end) + 1);
}

static void add_state(Table *table, json_object *run, json_object *row)
{
    const char *name = json_text(row, "name"), *reason = json_text(row, "passed_over");
    bool is_latest = g_strcmp0(name, json_text(run, "latest")) == 0;
    bool is_best = g_strcmp0(name, json_text(run, "best")) == 0;
    bool complete = json_is_true(row, "complete");
    if (json_is_true(row, "private"))
        table_add(table, STYLE_DIM, is_latest ? "latest, private" : "private");
    else if (is_latest || is_best)
        table_add(table, STYLE_GOOD, !is_best ? "latest" : is_latest ? "latest, best" : "best");
    else if (reason)
        table_take(table, complete ? STYLE_DIM : STYLE_WARN,
                   g_strconcat(complete ? "passed over: " : "incomplete: ",
                               shorten(reason, json_text(row, "source")), NULL));
    else
        table_add(table, STYLE_PLAIN, "complete");
}

static void print_run(json_object *run)
{
    g_autoptr(Table) table = table_new("NAME >STEP >SIZE >AGE >METRIC SOURCE >CACHED STATE");
    uint64_t count = 0, size = 0;
    JSON_FOR_EACH (row, run, "checkpoints") {
        table_add(table, STYLE_BOLD, json_text(row, "name"));
        table_take(table, STYLE_PLAIN, format_count(row, "step"));
        table_take(table, STYLE_PLAIN, output_size_of(row, "size"));
        table_take(table, STYLE_PLAIN, output_age_of(row, "mtime"));
        table_take(table, STYLE_PLAIN, format_number(row, "metric"));
        table_take(table, STYLE_PLAIN, format_source(row));
        table_take(table, STYLE_PLAIN, output_share_of(row, "cached"));
        add_state(table, run, row);
        count++;
        size += json_get_count(row, "size");
    }
    table_print(table);
    g_autofree char *counted = output_counted(count, "checkpoint"), *total = output_size(size);
    printf("\n%s, %s\n", counted, total);
    print_metric(run);
    output_problems(run);
}

static char *format_shape(json_object *tensor)
{
    GString *text = g_string_new("[");
    JSON_FOR_EACH (length, tensor, "shape")
        g_string_append_printf(text, "%s%s", text->len > 1 ? ", " : "",
                               json_object_get_string(length));
    return g_string_free(g_string_append_c(text, ']'), FALSE);
}

static void print_tensors(json_object *weights)
{
    g_autoptr(Table) table = table_new("NAME TYPE SHAPE >SIZE");
    uint64_t count = 0, elements = 0, size = 0;
    JSON_FOR_EACH (tensor, weights, "tensors") {
        table_add(table, STYLE_PLAIN, json_text(tensor, "name"));
        table_add(table, STYLE_PLAIN, json_text(tensor, "dtype"));
        table_take(table, STYLE_PLAIN, format_shape(tensor));
        table_take(table, STYLE_PLAIN, output_size_of(tensor, "size"));
        count++;
        elements += json_get_count(tensor, "elements");
        size += json_get_count(tensor, "size");
    }
    table_print(table);
    g_autofree char *tensors = output_counted(count, "tensor");
    g_autofree char *numbers = output_counted(elements, "element"), *total = output_size(size);
    printf("\n%s, %s, %s", tensors, numbers, total);
    const char *key = json_text(weights, "key");
    if (key && *key)
        output_text(STYLE_PLAIN, ", under '%s'", key);
    putchar('\n');
}

static void print_folder(json_object *folder)
{
    g_autoptr(Table) table = table_new("NAME KIND >STEPS LATEST >AGE PROBLEM");
    bool is_empty = true;
    JSON_FOR_EACH (entry, folder, "entries") {
        const char *kind = json_text(entry, "kind");
        table_add(table, g_str_equal(kind, "run") ? STYLE_BOLD : STYLE_PLAIN,
                  json_text(entry, "name"));
        table_add(table, STYLE_PLAIN, kind);
        table_take(table, STYLE_PLAIN, format_count(entry, "steps"));
        table_add(table, STYLE_GOOD, json_text(entry, "latest"));
        table_take(table, STYLE_PLAIN, output_age_of(entry, "mtime"));
        table_add(table, STYLE_BAD, json_text(entry, "error"));
        is_empty = false;
    }
    if (!is_empty)
        table_print(table);
}

static void print(json_object *result, G_GNUC_UNUSED const Options *options)
{
    const char *kind = json_text(result, "kind");
    if (g_str_equal(kind, "run"))
        print_run(result);
    else if (g_str_equal(kind, "tensors"))
        print_tensors(result);
    else
        print_folder(result);
}

static ExitCode run(Options *options)
{
    return command_report(options, print);
}

const Command command_ls = {
    .name = "ls",
    .operands = "[PATH]",
    .most = 1,
    .summary = "List a run's checkpoints, or the tensors of a checkpoint or view",
    .details = "Any other folder is listed with the latest checkpoint of each run in "
               "it.\n" HELP_WITHOUT_MOUNT,
    .example = "  ckptfs ls /mnt/ckpt/exp1\n"
               "  ckptfs ls s3://bucket/runs/exp1/avg/last-3\n",
    .options = (const Option[]){OPTION_JSON, {0}},
    .opens_tree = true,
    .run = run,
};
