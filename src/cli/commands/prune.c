/* ckptfs prune PATH */
#include "cli/command.h"
#include "cli/term/table.h"

static ExitCode ask(Client *client, const Options *options, json_object **result)
{
    g_autoptr(json_object) request = client_request(client, "prune");
    const char *const keys[] = {"keep_last", "keep_best", "keep_every"};
    const unsigned counts[] = {options->keep_last, options->keep_best, options->keep_every};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        if (counts[i] != NOT_GIVEN)
            json_set_count(request, keys[i], counts[i]);
    json_object_object_add(request, "removed", json_object_new_boolean(options->removed));
    json_object_object_add(request, "yes", json_object_new_boolean(options->yes));
    return command_send(client, request, options->operands->pdata[0], result);
}

/* What is superseded has the path of a save that stays, so the reason alone would mislead. */
static const char *explain_reason(const char *reason)
{
    static const char *const texts[][2] = {
        {"removed", "removed, and no longer listed"},
        {"superseded", "only its superseded versions; the current one stays"},
        {"abandoned", "abandoned before its upload was whole"}};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        if (g_strcmp0(reason, texts[i][0]) == 0)
            return texts[i][1];
    return reason;
}

static void print(json_object *result)
{
    g_autoptr(Table) table = table_new("PATH >SIZE REASON");
    uint64_t count = 0;
    JSON_FOR_EACH (item, result, "saves") {
        table_add(table, STYLE_PLAIN, json_text(item, "path"));
        table_take(table, STYLE_PLAIN, output_size_of(item, "bytes"));
        table_add(table, STYLE_DIM, explain_reason(json_text(item, "reason")));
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
    g_autoptr(Client) client = NULL;
    g_autoptr(json_object) result = NULL;
    ExitCode code = command_connect(options, options->operands->pdata[0], true, &client);
    if (code == EXIT_OK)
        code = ask(client, options, &result);
    if (code != EXIT_OK)
        return code;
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
    .details = "It takes a run; with --removed alone, any folder. A mount needs --upload. A\n"
               "checkpoint stays if any --keep option keeps it. So do latest, best, and what they\n"
               "link to. Without --yes, it only prints what would go.\n" HELP_WITHOUT_MOUNT,
    .example = "  ckptfs prune --keep-last=3 --keep-every=10000 /mnt/ckpt/exp1\n"
               "  ckptfs prune --removed --yes /mnt/ckpt\n",
    .options =
        (const Option[]){
            {"keep-last", "N", option_parse_count, AT(keep_last), "keep the N newest"},
            {"keep-best", "N", option_parse_count, AT(keep_best), "keep the N best by the metric"},
            {"keep-every", "STEPS", option_parse_count, AT(keep_every),
             "keep the steps that are multiples of this"},
            {"removed", NULL, option_parse_switch, AT(removed),
             "delete what is no longer listed: removed, replaced, unfinished"},
            {"yes", NULL, option_parse_switch, AT(yes), "really delete"},
            OPTION_JSON,
            {0}},
    .opens_tree = true,
    .run = run,
};
