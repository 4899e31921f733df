#include "cli/command.h"

#include "base/secret.h"
#include "base/text.h"
#include "cli/place.h"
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

ExitCode command_fail_to_connect(const GError *error)
{
    return command_fail(error_is(error, CKPT_ERROR_DENIED) ? EXIT_DENIED : EXIT_MOUNT, error);
}

ExitCode command_open_direct(Options *options, const char *path, bool deletes, Direct **direct)
{
    g_autoptr(GError) error = NULL;
    if (!(*direct = direct_open(options, path, &error)))
        return command_fail(error_is(error, CKPT_ERROR_DENIED) ? EXIT_DENIED
                            : error_is(error, CKPT_ERROR_ABSENT) && !place_is_address(path)
                                ? EXIT_MOUNT
                                : EXIT_SOURCE,
                            error);
    return !deletes || direct_allow_deleting(*direct, options, &error)
               ? EXIT_OK
               : command_fail(command_code(error), error);
}

ExitCode command_connect(Options *options, const char *path, bool deletes, Client **client)
{
    g_autoptr(GError) error = NULL;
    if (!options->tree.sources->len || *path == '/') {
        *client = client_open(path, &error);
        if (*client && options->tree_option)
            g_set_error(&error, CKPT_ERROR, CKPT_ERROR_USAGE,
                        "%s: is in a mount, which goes by its own options; leave out --%s, or give "
                        "the path in the source",
                        path, options->tree_option);
        if (*client)
            return error ? command_fail(EXIT_USAGE, error) : EXIT_OK;
        if (!options->opens_tree || !error_is(error, CKPT_ERROR_USAGE))
            return command_fail_to_connect(error);
    }
    g_autoptr(Direct) direct = NULL;
    ExitCode code = command_open_direct(options, path, deletes, &direct);
    if (code == EXIT_OK)
        *client = client_open_direct(g_steal_pointer(&direct));
    return code;
}

ExitCode command_send(Client *client, json_object *request, const char *label, json_object **result)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *shown = g_strdup(label);
    secret_hide(shown);
    ProgressBar *progress = progress_bar_new(shown);
    *result = client_ask(client, request, progress, &error);
    progress_bar_free(progress);
    if (!*result)
        return command_fail(command_code(error), error);
    json_set_path(*result, client->direct ? "top" : "mountpoint", client->mountpoint);
    return EXIT_OK;
}

ExitCode command_ask(const char *command, const char *path, json_object **result)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Client) client = client_open(path, &error);
    if (!client)
        return command_fail_to_connect(error);
    g_autoptr(json_object) request = client_request(client, command);
    return command_send(client, request, path, result);
}

ExitCode command_query(Options *options, const char *command, const char *path, Client **client,
                       json_object **result)
{
    ExitCode code = command_connect(options, path, false, client);
    if (code != EXIT_OK)
        return code;
    g_autoptr(json_object) request = client_request(*client, command);
    return command_send(*client, request, path, result);
}

ExitCode command_report(Options *options,
                        void (*print)(json_object *result, const Options *options))
{
    const char *path = options->operands->len ? options->operands->pdata[0] : ".";
    g_autoptr(Client) client = NULL;
    g_autoptr(json_object) result = NULL;
    ExitCode code = command_query(options, options->command, path, &client, &result);
    if (result && options->json)
        output_json(result);
    else if (result)
        print(result, options);
    return code;
}
