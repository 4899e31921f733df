/* ckptfs get SOURCE/PATH DEST, or SOURCE... --path=PATH --output=DEST */
#include "base/log.h"
#include "cli/command.h"
#include "cli/commands/get_copy.h"
#include "cli/place.h"
#include "cli/term/output.h"
#include "control/collect.h"
#include "control/run_queries.h"

#include <signal.h>

static volatile sig_atomic_t caught;

static void on_signal(int number)
{
    caught = number;
    context_stop_all();
}

/* So that the unfinished copy is removed. A second signal of the kind ends the process at once. */
static void catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        struct sigaction old,
            action = {.sa_handler = on_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    }
    signal(SIGXFSZ, SIG_IGN);
}

static bool check_complete(Tree *tree, const char *path, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (runs_check(tree, path, &failure))
        return true;
    if (!error_is_permanent(failure))
        return error_propagate(error, &failure);
    return fail(error, failure->code, "%s (--allow-incomplete copies it as it is)",
                failure->message);
}

static void report(const Options *options, const char *resolved, CopyTotals totals)
{
    if (options->json) {
        g_autoptr(json_object) result = answer_new();
        json_set_text(result, "resolved", resolved);
        json_set_text(result, "output", options->output);
        json_set_count(result, "files", totals.files);
        json_set_count(result, "bytes", totals.bytes);
        output_json(result);
        return;
    }
    g_autofree char *files = output_counted(totals.files, "file"),
                    *size = output_size(totals.bytes);
    output_line(STYLE_PLAIN, "%s -> %s: %s, %s", *resolved ? resolved : ".", options->output, files,
                size);
}

static bool get(Tree *tree, const char *path, const Options *options, GError **error)
{
    g_auto(ResolvedPath) resolved = {0};
    if (!resolve_path(tree, "", path, &resolved, error) ||
        (!options->allow_incomplete && !check_complete(tree, resolved.path, error)))
        return false;
    g_autoptr(Staging) staging =
        staging_new(options->output, resolved.node->kind == ENTRY_DIR, options->force, error);
    CollectOptions collector = {.top = "", .exclude = options->exclude};
    g_autoptr(GPtrArray) nodes = staging ? collect(tree, &resolved, &collector, error) : NULL;
    if (!nodes)
        return false;
    ProgressBar *progress = progress_bar_new(resolved.path);
    bool copied = copy_nodes(nodes, tree_cache(tree), staging, progress, error);
    progress_bar_free(progress);
    if (!copied || !staging_commit(staging, error))
        return false;
    report(options, resolved.path, copy_count(nodes));
    return true;
}

static ExitCode get_or_fail(Tree *tree, const char *path, const Options *options)
{
    g_autoptr(GError) error = NULL;
    catch_signals();
    bool done = get(tree, path, options, &error);
    context_stop_all();
    return done ? EXIT_OK : caught ? EXIT_FAILED : command_fail(command_code(error), error);
}

static ExitCode get_from_sources(Options *options)
{
    for (guint i = 0; i < options->operands->len; i++)
        g_ptr_array_insert(options->tree.sources, (gint)i, g_strdup(options->operands->pdata[i]));
    g_autoptr(GError) error = NULL;
    if (options->log_file && !log_to_file(options->log_file, &error))
        return command_fail(EXIT_USAGE, error);
    g_autoptr(Tree) tree = tree_open(&options->tree, &error);
    return tree ? get_or_fail(tree, options->path, options) : command_fail(EXIT_SOURCE, error);
}

static ExitCode get_from_address(Options *options)
{
    g_autoptr(GError) error = NULL;
    if (!options_set(options, "output", options->operands->pdata[1], &error))
        return command_fail(EXIT_USAGE, error);
    g_autoptr(Direct) direct = NULL;
    ExitCode code = command_open_direct(options, options->operands->pdata[0], false, &direct);
    return code == EXIT_OK ? get_or_fail(direct->tree, direct->path, options) : code;
}

static ExitCode run(Options *options)
{
    guint operands = options->operands->len;
    if (options->path ? !options->output || operands + options->tree.sources->len == 0
                      : operands != 2 || options->output)
        return command_misused("give SOURCE/PATH and DEST; or at least one source, --path and "
                               "--output; see 'ckptfs get --help'");
    if (!options->path && place_is_address(options->operands->pdata[1]))
        return command_misused("get copies to this machine; give a local path as DEST");
    if (options->tree.writable)
        return command_misused(
            "get only reads the sources; leave out --writable, or add --writable=no");
    options->tree.hide_views = true; /* They are not copied, so listing them would be wasted. */
    ExitCode code = options->path ? get_from_sources(options) : get_from_address(options);
    if (code != EXIT_OK && caught)
        raise(caught);
    return code;
}

const Command command_get = {
    .name = "get",
    .operands = "SOURCE/PATH DEST",
    .most = G_MAXUINT,
    .summary = "Copy a file, checkpoint or view out of the sources, without FUSE",
    .details = "DEST appears whole or not at all. Sources and their options are those of a mount.\n"
               "To merge sources as a mount does, write SOURCE... --path=PATH --output=DEST.\n",
    .example = "  ckptfs get s3://bucket/runs/exp1/latest /scratch/resume\n"
               "  ckptfs get ./runs s3://bucket/runs --path=exp1/avg/last-3 --output=model\n",
    .options =
        (const Option[]){
            {"path", "PATH", option_parse_text, AT(path),
             "what to copy, as it would be in a mount"},
            {"output", "DEST", option_parse_path, AT(output), "the name of the copy"},
            {"exclude", "PATTERN", option_append, AT(exclude),
             "leave out names like it; repeatable"},
            {"force", NULL, option_parse_switch, AT(force), "let a file replace a file"},
            {"allow-incomplete", NULL, option_parse_switch, AT(allow_incomplete),
             "copy a checkpoint that is not complete"},
            OPTION_JSON,
            {0}},
    .opens_tree = true,
    .run = run,
};
