/* ckptfs refresh [PATH] */
#include "cli/command.h"
#include "cli/term/output.h"

static void print(json_object *result, G_GNUC_UNUSED const Options *options)
{
    g_autofree char *folder =
        g_build_filename(json_text(result, "mountpoint"), json_text(result, "folder"), NULL);
    g_autofree char *names = output_counted(json_get_count(result, "entries"), "name");
    output_text(STYLE_BOLD, "%s: ", folder);
    output_text(STYLE_PLAIN, "%s", names);
    if (json_text(result, "latest"))
        output_text(STYLE_PLAIN, ", latest is %s", json_text(result, "latest"));
    putchar('\n');
}

static ExitCode run(Options *options)
{
    return command_report(options, print);
}

const Command command_refresh = {
    .name = "refresh",
    .operands = "[PATH]",
    .most = 1,
    .summary = "List the sources again now",
    .details = "Once it returns, the whole mount shows what the sources held when it was run.\n",
    .example = "  ckptfs refresh /mnt/ckpt/exp1\n",
    .options = (const Option[]){OPTION_JSON, {0}},
    .run = run,
};
