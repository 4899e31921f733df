#include "cli/options.h"

#include "base/text.h"
#include "source/source.h"

static const Option table[] = {
    {"source", "SOURCE", option_append, AT(tree.sources), "one more source, after the others"},
    {"cache-dir", "DIR", option_parse_path, AT(tree.cache.path),
     "where fetched data is kept (~/.cache/ckptfs)"},
    {"cache-size", "SIZE", option_parse_size, AT(tree.cache.capacity),
     "the most that it may hold, such as 50G"},
    {"cache-buffer", "SIZE", option_parse_size, AT(tree.cache.buffer_size),
     "memory for fetched data while the cache's disk is behind"},
    {"refresh", "SECONDS", option_parse_seconds, AT(tree.refresh),
     "how soon a change in a source shows (5)"},
    {"timeout", "SECONDS", option_parse_timeout, AT(tree.store.timeout),
     "how long to retry without progress (60)"},
    {"allow-stale", NULL, option_parse_switch, AT(tree.allow_stale),
     "use the last listing of a source that fails"},
    {"pattern", "REGEX", option_parse_pattern, AT(tree.run.pattern),
     "checkpoints' whole names; group 1 is the step"},
    {"order", "step|mtime", option_parse_order, AT(tree.run.by_mtime),
     "what makes a checkpoint the latest (step)"},
    {"metric", "NAME[:min|:max]", option_parse_metric, AT(tree.run),
     "what makes a checkpoint the best"},
    {"metric-lag", "N", option_parse_count, AT(tree.run.metric_lag),
     "the metric is recorded N checkpoints late"},
    {"weights-key", "[FILE:]PATH", option_parse_text, AT(tree.run.weights_key),
     "where the weights are in a checkpoint"},
    {"ema-key", "[FILE:]PATH", option_parse_text, AT(tree.run.ema_key), "where their EMA is"},
    {"trainable", "REGEX", option_append_regex, AT(tree.trainable),
     "names that trainable/ keeps; repeatable"},
    {"base", "PATH", option_parse_text, AT(tree.base),
     "the model, in the tree, for merged/ to fold into and hf/ to follow"},
    {"hide-views", NULL, option_parse_switch, AT(tree.hide_views),
     "keep virtual names out of listings"},
    {"show-views", NULL, option_parse_switch, AT(tree.show_views),
     "list them on a writable mount too"},
    {"hide-incomplete", NULL, option_parse_switch, AT(tree.hide_incomplete),
     "keep unfinished checkpoints out of listings"},
    {"inline-fp32", NULL, option_parse_switch, AT(tree.inline_fp32),
     "add model.safetensors to sharded checkpoints"},
    {"writable", NULL, option_parse_switch, AT(tree.writable),
     "write to the first source, a local folder"},
    {"state-dir", "DIR", option_parse_path, AT(tree.state_dir),
     "where a writable mount keeps its records"},
    {"upload", "SOURCE", option_parse_text, AT(upload.source),
     "upload what is saved to this store"},
    {"upload-format", "files|tar", option_parse_format, AT(upload.format),
     "how a checkpoint folder is stored there (files)"},
    {"upload-exclude", "GLOB", option_append, AT(upload.excluded),
     "names or paths that stay local; repeatable"},
    {"keep-local", "N", option_parse_count, AT(upload.keep_local),
     "free all but a run's N newest once uploaded"},
    {"log-file", "FILE", option_parse_path, AT(log_file), "log here, not to syslog or stderr"},
    {"foreground", NULL, option_parse_switch, AT(foreground), "do not detach; also -f"},
    {0},
};

static const Option general[] = {
    {"help", NULL, option_parse_switch, AT(help), "show this; also -h"},
    {"version", NULL, option_parse_switch, AT(version), "show the version; also -V"},
    {0},
};

static void accept_all(Options *options, const Option *rows)
{
    for (; rows && rows->name; rows++)
        g_ptr_array_add(options->accepted, g_memdup2(rows, sizeof *rows));
}

static void accept_store_options(Options *options, const StoreOption *rows)
{
    for (; rows && rows->name; rows++) {
        ValueParser parse = !rows->value_name                       ? option_parse_switch
                            : g_str_equal(rows->value_name, "FILE") ? option_parse_path
                                                                    : option_parse_text;
        size_t offset = AT(tree.store) + rows->offset;
        accept_all(options,
                   (Option[]){{rows->name, rows->value_name, parse, offset, rows->help}, {0}});
    }
}

void options_init(Options *options, const char *command, const Option *own, bool opens_tree)
{
    *options = (Options){
        .command = command,
        .accepted = g_ptr_array_new_with_free_func(g_free),
        .opens_tree = opens_tree,
        .tree = {.sources = g_ptr_array_new_with_free_func(g_free),
                 .store.timeout = 60,
                 .cache = {.capacity = -1, .buffer_size = -1},
                 .refresh = 5,
                 .trainable = g_ptr_array_new_with_free_func((GDestroyNotify)g_regex_unref)},
        .keep_last = NOT_GIVEN,
        .keep_best = NOT_GIVEN,
        .keep_every = NOT_GIVEN,
        .exclude = g_ptr_array_new_with_free_func(g_free),
        .upload = {.keep_local = KEEP_ALL, .excluded = g_ptr_array_new_with_free_func(g_free)},
        .mount_options = g_ptr_array_new_with_free_func(g_free),
        .operands = g_ptr_array_new_with_free_func(g_free),
    };
    accept_all(options, own);
    accept_all(options, opens_tree ? table : NULL);
    for (const StoreKind *kind = store_kinds; opens_tree && kind->scheme; kind++)
        accept_store_options(options, kind->options);
    accept_all(options, general);
}

void options_clear(Options *options)
{
    for (guint i = 0; i < options->accepted->len; i++) {
        const Option *option = options->accepted->pdata[i];
        if (option->parse == option_parse_text || option->parse == option_parse_path)
            g_free(G_STRUCT_MEMBER(char *, options, option->offset));
    }
    g_ptr_array_unref(options->accepted);
    g_free(options->tree.run.metric);
    g_clear_pointer(&options->tree.run.pattern, g_regex_unref);
    g_ptr_array_unref(options->tree.sources);
    g_ptr_array_unref(options->tree.trainable);
    g_ptr_array_unref(options->exclude);
    g_ptr_array_unref(options->upload.excluded);
    g_ptr_array_unref(options->mount_options);
    g_ptr_array_unref(options->operands);
}

static const Option *find(const Options *options, const char *name)
{
    g_autofree char *dashed = g_strdelimit(g_strdup(name), "_", '-');
    for (guint i = 0; i < options->accepted->len; i++) {
        const Option *option = options->accepted->pdata[i];
        if (g_ascii_strcasecmp(option->name, dashed) == 0)
            return option;
    }
    return NULL;
}

bool options_takes_value(const Options *options, const char *name)
{
    const Option *option = find(options, name);
    return option && option->value_name;
}

static bool fail_unknown(const Options *options, const char *name, GError **error)
{
    if (strchr(name, '@')) /* It is not quoted, as it may be the end of a password. */
        return fail(error, CKPT_ERROR_USAGE,
                    "an address is cut in two; in -o, write a comma as \\,");
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (guint i = 0; i < options->accepted->len; i++)
        g_ptr_array_add(names, (void *)((const Option *)options->accepted->pdata[i])->name);
    const char *nearest = text_nearest(name, names);
    if (nearest)
        return fail(error, CKPT_ERROR_USAGE, "unknown option '%s'; did you mean --%s?", name,
                    nearest);
    return fail(error, CKPT_ERROR_USAGE, "unknown option '%s'; see 'ckptfs %s --help'", name,
                options->command);
}

bool options_set(Options *options, const char *name, const char *value, GError **error)
{
    const Option *option = find(options, name);
    if (!option)
        return fail_unknown(options, name, error);
    if (option->value_name && (!value || !*value))
        return fail(error, CKPT_ERROR_USAGE, "--%s needs a value; write --%s=%s", option->name,
                    option->name, option->value_name);
    if (option->offset >= AT(tree) && option->offset < AT(upload))
        options->tree_option = option->name;
    if (option->parse(value ? value : "true", G_STRUCT_MEMBER_P(options, option->offset), error))
        return true;
    g_prefix_error(error, "--%s=%s: ", option->name, value);
    return false;
}

static bool is_same_address(const char *one, const char *other)
{
    g_autofree char *first = g_build_path("/", one, "/", NULL);
    g_autofree char *second = g_build_path("/", other, "/", NULL);
    return g_str_equal(first, second);
}

bool options_imply_upload(Options *options, GError **error)
{
    const char *target = options->upload.source, *address;
    GPtrArray *sources = options->tree.sources;
    if (!target)
        return true;
    if (options->read_only)
        return fail(error, CKPT_ERROR_USAGE, "-o ro contradicts --upload; leave one of them out");
    options->tree.writable = true;
    g_autofree char *first_name = NULL;
    for (guint i = sources->len; i-- > 0;) {
        g_free(first_name);
        if (!(first_name = source_parse(sources->pdata[i], &address, error)))
            return false;
        if (is_same_address(target, address) || is_same_address(target, sources->pdata[i]))
            return true;
    }
    g_autofree char *own_name = source_parse(target, &address, error);
    if (!own_name)
        return false;
    /* Right behind the local folder, so that no other source covers what was uploaded. */
    g_ptr_array_insert(sources, 1,
                       *own_name || !first_name || !*first_name
                           ? g_strdup(target)
                           : g_strconcat(first_name, "=", target, NULL));
    return true;
}

void options_print_help(const Options *options, FILE *out)
{
    for (guint i = 0; i < options->accepted->len; i++) {
        const Option *option = options->accepted->pdata[i];
        g_autofree char *left = g_strjoin("=", option->name, option->value_name, NULL);
        fprintf(out, "  --%-26s %s\n", left, option->help);
    }
}
