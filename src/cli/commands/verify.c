/* ckptfs verify PATH */
#include "base/secret.h"
#include "cli/command.h"
#include "cli/term/output.h"

/* Of one file. A model that has diverged has hundreds. */
#define MOST_LINES 10

/* With no mount, the path is given from the top that was opened. */
static char *describe(json_object *result, json_object *finding)
{
    const char *top = json_text(result, "top"), *tensor = json_text(finding, "tensor");
    g_autofree char *path = g_build_path("/", top ? top : "", json_text(finding, "path"), NULL);
    secret_hide(path);
    return g_strdup_printf("%s: %s%s%s", *path ? path : ".", tensor ? tensor : "",
                           tensor ? ": " : "", json_text(finding, "cause"));
}

static void print_list(json_object *result, const char *list, Style style)
{
    const char *path = NULL;
    uint64_t shown = 0, of_path = 0;
    JSON_FOR_EACH (finding, result, list) {
        of_path = g_strcmp0(path, json_text(finding, "path")) == 0 ? of_path + 1 : 0;
        path = json_text(finding, "path");
        if (of_path >= MOST_LINES)
            continue;
        g_autofree char *line = describe(result, finding);
        output_text(style, "%-10s ", json_text(finding, "kind"));
        output_line(STYLE_PLAIN, "%s", line);
        shown++;
    }
    g_autofree char *key = g_strconcat(list, "_count", NULL);
    if (json_get_count(result, key) > shown)
        output_line(STYLE_DIM, "%-10s and %" G_GUINT64_FORMAT " more; see --json", "",
                    json_get_count(result, key) - shown);
}

static void print(json_object *result, const char *path)
{
    uint64_t expected = json_get_count(result, "expected_count");
    g_autofree char *harmless = output_counted(expected, "tensor");
    if (expected)
        output_line(STYLE_DIM, "%-10s %s not finite, as scores and masks may be; see --json",
                    "expected", harmless);
    print_list(result, "unchecked", STYLE_WARN);
    print_list(result, "problems", STYLE_BAD);
    uint64_t problems = json_get_count(result, "problems_count");
    uint64_t unchecked = json_get_count(result, "unchecked_count");
    g_autofree char *counted =
        problems ? output_counted(problems, "problem") : output_counted(unchecked, "part");
    output_text(STYLE_BOLD, "%s: ", path);
    if (json_get_count(result, "errors_count")) {
        output_line(STYLE_WARN, "could not be read whole%s%s", problems ? "; so far " : "",
                    problems ? counted : "");
        return;
    }
    if (problems)
        output_text(STYLE_BAD, "%s", counted);
    else if (unchecked)
        output_text(STYLE_WARN, "no damage found, but %s unchecked", counted);
    else if (json_get_count(result, "tensors") == 0)
        output_text(STYLE_WARN, "unchecked, as it holds no tensors");
    else
        output_text(STYLE_GOOD, "sound");
    g_autofree char *files = output_counted(json_get_count(result, "files"), "file");
    g_autofree char *tensors = output_counted(json_get_count(result, "tensors"), "tensor");
    g_autofree char *size = output_size_of(result, "bytes");
    output_line(STYLE_PLAIN, " (%s, %s, %s)", files, tensors, size);
}

static ExitCode run(Options *options)
{
    const char *given = options->operands->pdata[0];
    g_autoptr(Client) client = NULL;
    g_autoptr(json_object) result = NULL;
    ExitCode code = command_query(options, "verify", given, &client, &result);
    if (code != EXIT_OK)
        return code;
    g_autofree char *path = g_strdup(given);
    secret_hide(path);
    if (options->json)
        output_json(result);
    else
        print(result, path);
    fflush(stdout);
    JSON_FOR_EACH (finding, result, "errors") {
        g_autofree char *line = describe(result, finding);
        bool is_denied = g_str_equal(json_text(finding, "kind"), "denied");
        code = command_fail(is_denied && code != EXIT_FAILED ? EXIT_DENIED : EXIT_FAILED,
                            &(GError){.message = line});
    }
    return json_get_count(result, "problems_count") ? EXIT_FAILED : code;
}

const Command command_verify = {
    .name = "verify",
    .operands = "PATH",
    .fewest = 1,
    .most = 1,
    .summary = "Read a checkpoint or a run whole, and report what is damaged",
    .details = "It finds files that are cut short or missing, wrong checksums, and tensors that\n"
               "hold NaN or infinity. The exit status is 1 if it does, or if a store "
               "fails.\n" HELP_WITHOUT_MOUNT,
    .example = "  ckptfs verify /mnt/ckpt/exp1/latest\n",
    .options = (const Option[]){OPTION_JSON, {0}},
    .opens_tree = true,
    .run = run,
};
