#include "cli/command.h"

#include "base/secret.h"
#include "base/text.h"
#include "cli/term/output.h"

ExitCode command_fail(ExitCode code, const GError *error)
{
    g_autofree char *line = text_printable(error->message);
    secret_hide_words(line);
    fprintf(stderr, "ckptfs: %s\n", line);
    return code;
}

ExitCode command_misused(const char *message)
{
    return command_fail(EXIT_USAGE, &(GError){.message = (char *)message});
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
        return command_fail(error_is(error, CKPT_ERROR_DENIED) ? EXIT_DENIED : EXIT_MOUNT, error);
    g_autoptr(json_object) request = client_request(client, command);
    ProgressBar *progress = progress_bar_new(path);
    *result = client_ask(client, request, progress, &error);
    progress_bar_free(progress);
    if (!*result)
        return command_fail(command_code(error), error);
    json_set_path(*result, "mountpoint", client->mountpoint);
    return EXIT_OK;
}

ExitCode command_report(const Options *options,
                        void (*print)(json_object *result, const Options *options))
{
    const char *path = options->operands->len ? options->operands->pdata[0] : ".";
    g_autoptr(json_object) result = NULL;
    ExitCode code = command_ask(options->command, path, &result);
    if (result && options->json)
        output_json(result);
    else if (result)
        print(result, options);
    return code;
}
