/* ckptfs sync [PATH] */
#include "cli/commands/sync.h"

#include "cli/term/output.h"

json_object *sync_ask(Client *client, const Options *options, const char *path, GError **error)
{
    g_autoptr(json_object) request = client_request(client, "sync");
    json_set_number(request, "timeout", options->stall_timeout);
    ProgressBar *progress = progress_bar_new(path);
    json_object *result = client_ask(client, request, progress, error);
    progress_bar_free(progress);
    return result;
}

void sync_complain(json_object *result)
{
    JSON_FOR_EACH (item, result, "pending") {
        const char *cause = json_text(item, "error");
        g_autofree char *line =
            cause ? g_strdup(cause)
                  : g_strdup_printf("%s: is not yet in %s; the mount goes on trying",
                                    json_text(item, "path"), json_text(result, "target"));
        command_fail(EXIT_FAILED, &(GError){.message = line});
    }
}

void sync_print_notes(json_object *result)
{
    JSON_FOR_EACH (item, result, "unfinished")
        output_line(STYLE_WARN, "%s: is stored, but other nodes list it only once it is whole: %s",
                    json_text(item, "path"), json_text(item, "reason"));
    uint64_t count = json_get_count(result, "local_only_count");
    g_autofree char *files = output_counted(count, "file");
    if (count)
        output_line(STYLE_PLAIN,
                    "%s in the local folder stay%s there: neither written through the mount nor "
                    "part of a run",
                    files, count == 1 ? "s" : "");
}

static ExitCode run(Options *options)
{
    const char *path = options->operands->len ? options->operands->pdata[0] : ".";
    g_autoptr(GError) error = NULL;
    g_autoptr(Client) client = client_open(path, &error);
    if (!client)
        return command_fail_to_connect(error);
    g_autoptr(json_object) result = sync_ask(client, options, path, &error);
    if (!result)
        return command_fail(command_code(error), error);
    bool is_done = json_get_count(result, "pending_count") == 0;
    json_set_path(result, "mountpoint", client->mountpoint);
    if (options->json)
        output_json(result);
    else if (is_done)
        output_line(STYLE_PLAIN, "%s: everything is in %s", path, json_text(result, "target"));
    if (!options->json)
        sync_print_notes(result);
    sync_complain(result);
    return is_done ? EXIT_OK : EXIT_FAILED;
}

const Command command_sync = {
    .name = "sync",
    .operands = "[PATH]",
    .most = 1,
    .summary = "Wait until everything is uploaded, and fail if something cannot be",
    .details =
        "PATH is the mountpoint, or a run or checkpoint in it. Uploads go on after a failure.\n",
    .example = "  python train.py --output_dir /mnt/ckpt/exp1 && ckptfs sync /mnt/ckpt\n",
    .options = (const Option[]){{"timeout", "SECONDS", option_parse_timeout, AT(stall_timeout),
                                 "how long to wait without progress (the mount's)"},
                                OPTION_JSON,
                                {0}},
    .run = run,
};
