/* ckptfs status MOUNTPOINT */
#include "cli/command.h"
#include "cli/output.h"

static ExitCode run(Options *options)
{
    g_autoptr(json_object) status = NULL;
    ExitCode code = command_ask("status", options->operands->pdata[0], &status);
    if (code != EXIT_OK)
        return code;
    if (options->json)
        output_json(status);
    else
        output_line(STYLE_BOLD, "ckptfs %s", json_text(status, "ckptfs"));
    return EXIT_OK;
}

const Command command_status = {
    .name = "status",
    .operands = "MOUNTPOINT",
    .fewest = 1,
    .most = 1,
    .summary = "Show how a mount is doing",
    .example = "  ckptfs status /mnt/ckpt\n",
    .options = (const Option[]){OPTION_JSON, {0}},
    .run = run,
};
