/* ckptfs explain PATH */
#include "cli/command.h"
#include "cli/term/output.h"

#define MOST_NAMED 10

/* As output_field(), and frees `value`. */
static void take_field(const char *label, Style style, char *value)
{
    output_field(label, style, value);
    g_free(value);
}

static void print_reasons(json_object *object)
{
    output_field("why", STYLE_PLAIN, json_text(object, "why"));
    JSON_FOR_EACH (candidate, object, "passed_over") {
        output_field("passed over", STYLE_WARN, json_text(candidate, "name"));
        output_field("", STYLE_PLAIN, json_text(candidate, "reason"));
    }
    output_problems(object);
}

static char *describe_recipe(json_object *view)
{
    const char *kind = json_text(view, "view"), *dtype = json_text(view, "dtype");
    GString *text = g_string_new(g_str_equal(kind, "avg") ? "the mean of the " : "the ");
    g_string_append(text, json_is_true(view, "ema") ? "EMA weights" : "weights");
    g_string_append_printf(text, ", in %s", dtype ? dtype : "their stored types");
    if (json_member(view, "trainable", json_type_array))
        g_string_append(text, ", only those that --trainable names");
    if (json_is_true(view, "unwrapped"))
        g_string_append(text, ", without wrappers' prefixes");
    if (json_is_true(view, "joined_adapters"))
        g_string_append(text, ", as one adapter with all their factors");
    if (json_is_true(view, "factors"))
        g_string_append(text, ", factor by factor");
    if (json_text(view, "base"))
        g_string_append_printf(text, ", merged into %s", json_text(view, "base"));
    return g_string_free(text, FALSE);
}

static void print_partial(json_object *partial)
{
    int shown = 0, count = partial ? json_object_object_length(partial) : 0;
    if (count == 0)
        return;
    json_object_object_foreach (partial, name, holders) {
        if (shown++ < MOST_NAMED)
            take_field(
                "only in some", STYLE_WARN,
                g_strdup_printf("%s, in %d of the inputs", name, json_object_get_int(holders)));
    }
    if (count > MOST_NAMED)
        take_field("", STYLE_WARN,
                   g_strdup_printf("and %d more: see view.json", count - MOST_NAMED));
}

static void print_view(json_object *view)
{
    take_field("made as", STYLE_PLAIN, describe_recipe(view));
    const char *label = "made of";
    JSON_FOR_EACH (input, view, "inputs") {
        const char *key = json_text(input, "key");
        take_field(label, STYLE_PLAIN,
                   g_strdup_printf(key && *key ? "%s, under '%s'" : "%s",
                                   json_text(input, "source"), key));
        label = "";
    }
    g_autofree char *tensors = output_counted(json_get_count(view, "tensors"), "tensor");
    g_autofree char *elements = output_counted(json_get_count(view, "elements"), "element");
    take_field("holds", STYLE_PLAIN, g_strjoin(", ", tensors, elements, NULL));
    print_partial(json_member(view, "only_in_some_inputs", json_type_object));
    JSON_FOR_EACH (set, view, "other_weights") {
        const char *key = json_text(set, "key");
        const char *fate =
            json_is_true(set, "in_checkpoint") ? "only checkpoint.pt has" : "are left out";
        take_field("lacks", STYLE_WARN,
                   *key ? g_strdup_printf("the weights under '%s', which %s", key, fate)
                        : g_strdup_printf("the weights at the top of the file, which %s", fate));
    }
}

static void print_run(json_object *run)
{
    output_field("latest", STYLE_GOOD, json_text(run, "latest"));
    output_field("best", STYLE_GOOD, json_text(run, "best"));
    output_field("no best", STYLE_PLAIN, json_text(run, "why_no_best"));
    json_object *metric = json_member(run, "metric", json_type_object);
    if (metric)
        take_field("metric", STYLE_PLAIN,
                   g_strdup_printf("%s:%s, from %s", json_text(metric, "name"),
                                   json_text(metric, "direction"), json_text(metric, "origin")));
    JSON_FOR_EACH (row, run, "checkpoints") {
        const char *reason = json_text(row, "passed_over");
        output_field("passed over", STYLE_WARN, reason ? json_text(row, "name") : NULL);
        output_field("", STYLE_PLAIN, reason);
    }
    output_problems(run);
}

static const char *shown(const char *path)
{
    return *path ? path : ".";
}

static void print_heading(json_object *result)
{
    const char *state = json_text(result, "state"), *kind = json_text(result, "kind");
    output_text(STYLE_BOLD, "%s", shown(json_text(result, "resolved")));
    if (!g_str_equal(state, "present"))
        output_line(STYLE_BAD, g_str_equal(state, "absent") ? " is absent" : " fails");
    else if (json_text(result, "outside"))
        output_line(STYLE_PLAIN, " leads out of the tree, to %s", json_text(result, "outside"));
    else if (json_text(result, "reason"))
        output_line(STYLE_WARN, " is an incomplete checkpoint");
    else
        output_line(STYLE_PLAIN, " is a %s%s", json_is_true(result, "complete") ? "complete " : "",
                    kind);
}

static void print(json_object *result, G_GNUC_UNUSED const Options *options)
{
    JSON_FOR_EACH (link, result, "links") {
        output_line(STYLE_BOLD, "%s -> %s", json_text(link, "path"), json_text(link, "target"));
        print_reasons(link);
    }
    print_heading(result);
    output_field("because", STYLE_PLAIN, json_text(result, "error"));
    output_field("because", STYLE_PLAIN, json_text(result, "reason"));
    output_field("in the store", STYLE_WARN, json_text(result, "in_store"));
    output_field("did you mean", STYLE_GOOD, json_text(result, "nearest"));
    output_field("step", STYLE_PLAIN,
                 json_object_get_string(json_member(result, "step", json_type_int)));
    json_object *view = json_member(result, "view", json_type_object);
    json_object *run = json_member(result, "run", json_type_object);
    if (view)
        print_view(view);
    else
        output_field("source", STYLE_PLAIN, json_text(result, "source"));
    if (run)
        print_run(run);
    if (json_member(result, "entries", json_type_int))
        take_field("holds", STYLE_PLAIN, output_counted(json_get_count(result, "entries"), "name"));
    take_field("size", STYLE_PLAIN, output_size_of(result, "size"));
    take_field("cached", STYLE_PLAIN, output_share_of(result, "cached"));
    if (json_text(result, "virtual_name"))
        take_field("note", STYLE_WARN,
                   g_strdup_printf("the name that ckptfs adds is spelled %s here",
                                   json_text(result, "virtual_name")));
    print_reasons(result);
}

static ExitCode run(Options *options)
{
    return command_report(options, print);
}

const Command command_explain = {
    .name = "explain",
    .operands = "PATH",
    .fewest = 1,
    .most = 1,
    .summary = "Say why a name leads where it does, or why it is absent or fails",
    .details = "It exits with 0 whenever it has an explanation, also of a path that "
               "fails.\n" HELP_WITHOUT_MOUNT,
    .example = "  ckptfs explain /mnt/ckpt/exp1/latest\n",
    .options = (const Option[]){OPTION_JSON, {0}},
    .opens_tree = true,
    .run = run,
};
