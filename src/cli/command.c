#include "cli/command.h"

#include "base/text.h"

ExitCode command_fail(ExitCode code, const GError *error)
{
    g_autofree char *line = text_printable(error->message);
    fprintf(stderr, "ckptfs: %s\n", line);
    return code;
}

ExitCode command_code(const GError *error)
{
    return error_is(error, CKPT_ERROR_ABSENT)   ? EXIT_ABSENT
           : error_is(error, CKPT_ERROR_DENIED) ? EXIT_DENIED
           : error_is(error, CKPT_ERROR_USAGE)  ? EXIT_USAGE
                                                : EXIT_FAILED;
}

ExitCode command_ask(const char *command, const char *path, json_object **result)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Client) client = client_open(path, &error);
    if (!client)
        return command_fail(EXIT_MOUNT, error);
    g_autoptr(json_object) request = client_request(client, command);
    Progress *progress = progress_new(path);
    *result = client_ask(client, request, progress, &error);
    progress_free(progress);
    return *result ? EXIT_OK : command_fail(command_code(error), error);
}
