/* ckptfs prune PATH */
#include "cli/command.h"
#include "cli/term/table.h"

static json_object *ask(Client *client, const Options *options, GError **error)
{
    g_autoptr(json_object) request = client_request(client, "prune");
    const char *const keys[] = {"keep_last", "keep_best", "keep_every"};
    const unsigned counts[] = {options->keep_last, options->keep_best, options->keep_every};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        if (counts[i] != NOT_GIVEN)
            json_set_count(request, keys[i], counts[i]);
    json_object_object_add(request, "removed", json_object_new_boolean(options->removed));
    json_object_object_add(request, "yes", json_object_new_boolean(options->yes));
    ProgressBar *progress = progress_bar_new(options->operands->pdata[0]);
    json_object *result = client_ask(client, request, progress, error);
    progress_bar_free(progress);
    return result;
}

static void print(json_object *result)
{
    g_autoptr(Table) table = table_new("PATH >SIZE REASON");
    uint64_t count = 0;
    JSON_FOR_EACH (item, result, "saves") {
        table_add(table, STYLE_PLAIN, json_text(item, "path"));
        table_take(table, STYLE_PLAIN, output_size_of(item, "bytes"));
        table_add(table, STYLE_DIM, json_text(item, "reason"));
        count++;
    }
    if (count == 0) {
        output_line(STYLE_PLAIN, "Nothing to delete.");
        return;
    }
    table_print(table);
    g_autofree char *saves = output_counted(count, "save");
    g_autofree char *size = output_size_of(result, "bytes");
    if (json_is_true(result, "deleted"))
        output_line(STYLE_BOLD, "Deleted %s, %s.", saves, size);
    else
        output_line(STYLE_BOLD, "Would delete %s, %s. Add --yes to do so.", saves, size);
}

static ExitCode run(Options *options)
{
    if (options->keep_last == NOT_GIVEN && options->keep_best == NOT_GIVEN &&
        options->keep_every == NOT_GIVEN && !options->removed)
        return command_misused("say what to prune: --keep-last, --keep-best, --keep-every or "
                               "--removed");
    if (options->keep_every == 0)
        return command_misused("--keep-every=0 matches no step; give 1 or more");
    g_autoptr(GError) error = NULL;
    g_autoptr(Client) client = client_open(options->operands->pdata[0], &error);
    if (!client)
        return command_fail(error_is(error, CKPT_ERROR_DENIED) ? EXIT_DENIED : EXIT_MOUNT, error);
    g_autoptr(json_object) result = ask(client, options, &error);
    if (!result)
        return command_fail(command_code(error), error);
    json_set_path(result, "mountpoint", client->mountpoint);
    if (options->json)
        output_json(result);
    else
        print(result);
    return EXIT_OK;
}

const Command command_prune = {
    .name = "prune",
    .operands = "PATH",
    .fewest = 1,
    .most = 1,
    .summary = "Delete old, removed or abandoned saves from the store",
    .details = "PATH is a run in a mount with --upload; with --removed alone, any folder. A\n"
               "checkpoint stays if any --keep option keeps it. So do latest, best, and what they\n"
               "link to. Without --yes, it only prints what would go.\n",
    .example = "  ckptfs prune --keep-last=3 --keep-every=10000 /mnt/ckpt/exp1\n"
               "  ckptfs prune --removed --yes /mnt/ckpt\n",
    .options =
        (const Option[]){
            {"keep-last", "N", option_parse_count, AT(keep_last), "keep the N newest"},
            {"keep-best", "N", option_parse_count, AT(keep_best), "keep the N best by the metric"},
            {"keep-every", "STEPS", option_parse_count, AT(keep_every),
             "keep the steps that are multiples of this"},
            {"removed", NULL, option_parse_switch, AT(removed),
             "delete removed, superseded and abandoned saves"},
            {"yes", NULL, option_parse_switch, AT(yes), "really delete"},
            OPTION_JSON,
            {0}},
    .run = run,
};
