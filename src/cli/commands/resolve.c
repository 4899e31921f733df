/* ckptfs resolve PATH */
#include "cli/command.h"
#include "cli/term/output.h"

#include <errno.h>
#include <unistd.h>

static ExitCode run(Options *options)
{
    const char *path = options->operands->pdata[0];
    g_autoptr(Client) client = NULL;
    g_autoptr(json_object) result = NULL;
    ExitCode code = command_query(options, "resolve", path, &client, &result);
    if (code != EXIT_OK)
        return code;
    const char *outside = json_text(result, "outside");
    char real[PATH_MAX];
    if (outside && !realpath(outside, real)) {
        int number = errno;
        g_autoptr(GError) error = NULL;
        g_set_error(&error, CKPT_ERROR, CKPT_ERROR_IO, "%s: %s; correct the link that leads there",
                    outside, g_strerror(number));
        return command_fail(number == ENOENT ? EXIT_ABSENT : EXIT_FAILED, error);
    }
    const char *resolved = json_text(result, "resolved");
    g_autofree char *pinned = outside ? g_strdup(real)
                              : client->direct
                                  ? direct_address(client->direct, resolved)
                                  : g_build_filename(client->mountpoint, resolved, NULL);
    json_set_text(result, "pinned", pinned);
    if (options->json)
        output_json(result);
    else if (isatty(STDOUT_FILENO))
        output_line(STYLE_PLAIN, "%s", pinned);
    else
        puts(pinned); /* A script needs the very bytes. */
    return EXIT_OK;
}

const Command command_resolve = {
    .name = "resolve",
    .operands = "PATH",
    .fewest = 1,
    .most = 1,
    .summary = "Print the fixed path that an alias such as latest stands for now",
    .details = "Two nodes may see a link such as latest move at different times. Resolve it once,\n"
               "and hand the result to every rank.\n" HELP_WITHOUT_MOUNT,
    .example =
        "  CKPT=$(ckptfs resolve /mnt/ckpt/exp1/latest) && srun train.py --resume \"$CKPT\"\n",
    .options = (const Option[]){OPTION_JSON, {0}},
    .opens_tree = true,
    .run = run,
};
