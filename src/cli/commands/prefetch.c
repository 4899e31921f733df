/* ckptfs prefetch PATH... */
#include "cli/command.h"
#include "cli/term/output.h"

static void print(const char *path, json_object *result, double seconds)
{
    uint64_t fetched = json_get_count(result, "fetched");
    g_autofree char *files = output_counted(json_get_count(result, "files"), "file");
    g_autofree char *all = output_size_of(result, "bytes"), *part = output_size(fetched);
    g_autofree char *rate = output_size((uint64_t)((double)fetched / seconds));
    g_autofree char *time = output_duration(seconds);
    output_text(STYLE_BOLD, "%s: ", path);
    if (json_get_count(result, "bytes") == 0)
        output_line(STYLE_PLAIN, "%s, nothing remote to fetch", files);
    else if (fetched == 0)
        output_line(STYLE_PLAIN, "%s, %s cached already", files, all);
    else
        output_line(STYLE_PLAIN, "%s, %s cached; fetched %s in %s (%s/s)", files, all, part, time,
                    rate);
    fflush(stdout);
}

static ExitCode run(Options *options)
{
    g_autoptr(json_object) report = answer_new();
    json_object *paths = json_object_new_array();
    json_object_object_add(report, "paths", paths);
    ExitCode first_failure = EXIT_OK;
    for (guint i = 0; i < options->operands->len; i++) {
        const char *path = options->operands->pdata[i];
        gint64 started = g_get_monotonic_time();
        json_object *result = NULL;
        ExitCode code = command_ask("prefetch", path, &result);
        first_failure = first_failure ? first_failure : code;
        if (!result)
            continue;
        double seconds = (double)(g_get_monotonic_time() - started + 1) / G_TIME_SPAN_SECOND;
        json_set_text(result, "path", path);
        json_set_number(result, "seconds", seconds);
        json_object_array_add(paths, result);
        if (!options->json)
            print(path, result, seconds);
    }
    if (options->json)
        output_json(report);
    return first_failure;
}

const Command command_prefetch = {
    .name = "prefetch",
    .operands = "PATH...",
    .fewest = 1,
    .most = G_MAXUINT,
    .summary = "Fetch files, checkpoints or views into the cache, and wait for them",
    .details = "For a view, only the tensors that it is made of are fetched.\n",
    .example = "  ckptfs prefetch /mnt/ckpt/exp1/latest /mnt/ckpt/exp1/avg/last-3\n",
    .options = (const Option[]){OPTION_JSON, {0}},
    .run = run,
};
