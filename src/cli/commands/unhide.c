/* ckptfs unhide PATH */
#include "cli/command.h"
#include "cli/term/output.h"

static void print(json_object *result, G_GNUC_UNUSED const Options *options)
{
    JSON_FOR_EACH (item, result, "hidden") {
        g_autofree char *path =
            g_build_filename(json_text(result, "mountpoint"), json_text(item, "path"), NULL);
        output_line(STYLE_PLAIN, "%s", path);
    }
}

static ExitCode run(Options *options)
{
    if (options->list)
        options->command = "hidden";
    return command_report(options, print);
}

const Command command_unhide = {
    .name = "unhide",
    .operands = "PATH",
    .fewest = 1,
    .most = 1,
    .summary = "Show again the remote names that were removed through a writable mount",
    .details = "It covers PATH and everything below it, and prints the names.\n",
    .example = "  ckptfs unhide /mnt/ckpt/exp1/000100\n"
               "  ckptfs unhide --list /mnt/ckpt\n",
    .options =
        (const Option[]){{"list", NULL, option_parse_switch, AT(list), "only print what is hidden"},
                         OPTION_JSON,
                         {0}},
    .run = run,
};
