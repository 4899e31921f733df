/* ckptfs ls [PATH] */
#include "base/text.h"
#include "cli/command.h"
#include "cli/term/table.h"

#include <math.h>

#define SPARK_WIDTH 48
#define SWEEP_SPARK_WIDTH 16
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
static char *draw_sparkline(const double *scores, guint count, guint widest)
{
    guint width = MIN(count, widest);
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
        g_autofree char *line = draw_sparkline(all, scores->len, SPARK_WIDTH);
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

static char *format_scores(json_object *run)
{
    g_autoptr(GArray) scores = g_array_new(FALSE, FALSE, sizeof(double));
    JSON_FOR_EACH (score, run, "scores")
        g_array_append_vals(scores, &(double){json_object_get_double(score)}, 1);
    return scores->len > 1 ? draw_sparkline((double *)scores->data, scores->len, SWEEP_SPARK_WIDTH)
                           : NULL;
}

static char *format_metric(json_object *run)
{
    const char *name = json_text(run, "metric");
    return name ? g_strjoin(":", name, json_text(run, "direction"), NULL) : NULL;
}

/* Adds to `shown` the folder's entries that the table stands for. */
static void print_sweep(json_object *sweep, GHashTable *shown)
{
    g_autoptr(Table) table = table_new("RUN >STEP >SCORE METRIC BEST >SIZE >AGE SCORES PROBLEM");
    const char *best = json_text(sweep, "best");
    uint64_t count = 0, size = 0;
    JSON_FOR_EACH (run, sweep, "runs") {
        const char *name = json_text(run, "name");
        table_add(table, STYLE_BOLD, name);
        table_take(table, STYLE_PLAIN, format_count(run, "step"));
        table_take(table, best && count == 0 ? STYLE_GOOD : STYLE_PLAIN,
                   format_number(run, "score"));
        table_take(table, STYLE_DIM, best ? NULL : format_metric(run));
        table_add(table, STYLE_PLAIN, json_text(run, "best"));
        table_take(table, STYLE_PLAIN, output_size_of(run, "size"));
        table_take(table, STYLE_PLAIN, output_age_of(run, "mtime"));
        table_take(table, STYLE_PLAIN, format_scores(run));
        table_add(table, STYLE_BAD, json_text(run, "error"));
        g_hash_table_add(shown, g_strndup(name, strcspn(name, "/")));
        count++;
        size += json_get_count(run, "size");
    }
    table_print(table);
    g_autofree char *counted = output_counted(count, "run"), *total = output_size(size);
    printf("\n%s, %s\n", counted, total);
    json_object *first = json_item(sweep, "runs", 0);
    if (best) {
        bool is_min = g_strcmp0(json_text(first, "direction"), "min") == 0;
        output_text(STYLE_BOLD, "@best -> %s  ", best);
        output_line(STYLE_DIM, "(by %s; %s is better)", json_text(first, "metric"),
                    is_min ? "lower" : "higher");
    }
    output_field("no @best", STYLE_WARN, json_text(sweep, "why_no_best"));
}

static void print_folder(json_object *folder)
{
    g_autoptr(GHashTable) shown = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    json_object *sweep = json_member(folder, "sweep", json_type_object);
    if (sweep)
        print_sweep(sweep, shown);
    g_autoptr(Table) table = table_new("NAME KIND >STEPS LATEST >AGE PROBLEM");
    bool is_empty = true;
    JSON_FOR_EACH (entry, folder, "entries") {
        const char *kind = json_text(entry, "kind");
        if (g_hash_table_contains(shown, json_text(entry, "name")))
            continue;
        table_add(table, g_str_equal(kind, "run") ? STYLE_BOLD : STYLE_PLAIN,
                  json_text(entry, "name"));
        table_add(table, STYLE_PLAIN, kind);
        table_take(table, STYLE_PLAIN, format_count(entry, "steps"));
        table_add(table, STYLE_GOOD, json_text(entry, "latest"));
        table_take(table, STYLE_PLAIN, output_age_of(entry, "mtime"));
        table_add(table, STYLE_BAD, json_text(entry, "error"));
        is_empty = false;
    }
    if (!is_empty && sweep)
        putchar('\n');
    if (!is_empty)
        table_print(table);
    output_field("not compared", STYLE_WARN, json_text(folder, "why_no_sweep"));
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
    .summary = "List a run's checkpoints, a sweep's runs, or a checkpoint's tensors",
    .details = "Any other folder is listed with the latest checkpoint of each run in "
               "it.\n" HELP_WITHOUT_MOUNT,
    .example = "  ckptfs ls /mnt/ckpt/exp1\n"
               "  ckptfs ls s3://bucket/runs/exp1/avg/last-3\n",
    .options = (const Option[]){OPTION_JSON, {0}},
    .opens_tree = true,
    .run = run,
};
