#include "cli/parse_args.h"

#include "base/ini.h"
#include "base/text.h"

static Pattern access_mode = {.source = "^r[ow]$"};
/* For the kernel or libfuse. */
static Pattern passed_on = {
    .source = "^(?:allow_other|allow_root|auto_unmount|default_permissions|(?:no)?exec|"
              "(?:no)?atime|(?:fsname|subtype|(?:fs|def|root)?context)=.*)$"};
/* What mount(8) adds or fstab holds, and means nothing here: the mount is always nodev,nosuid. */
static Pattern ignored = {
    .source = "^(?:(?:no)?(?:dev|suid|auto|user|(?:rel|strict|dir)atime|lazytime)|users|defaults|"
              "async|nofail|_netdev|x-.*|(?:comment|user)=.*|)$"};

/* One "name" or "name=value". */
static bool set(Options *options, const char *setting, GError **error)
{
    if (options->opens_tree && pattern_matches(&access_mode, setting)) {
        options->read_only = g_ascii_tolower(setting[1]) == 'o';
        return true;
    }
    if (pattern_matches(&passed_on, setting))
        g_ptr_array_add(options->mount_options, g_strdup(setting));
    if (options->opens_tree &&
        (pattern_matches(&passed_on, setting) || pattern_matches(&ignored, setting)))
        return true;
    const char *equals = strchr(setting, '=');
    g_autofree char *name = g_strndup(setting, strcspn(setting, "="));
    return options_set(options, name, equals ? equals + 1 : NULL, error);
}

static bool set_line(const IniLine *line, void *options, GError **error)
{
    const char *name = line->name + (g_str_has_prefix(line->name, "--") ? 2 : 0);
    g_autofree char *setting = g_strjoin("=", name, line->value, NULL);
    return *name == '[' || set(options, setting, error);
}

bool parse_config(Options *options, const char *name, const char *text, GError **error)
{
    return ini_parse(name, text, set_line, options, error);
}

static bool read_config(Options *options, const char *path, GError **error)
{
    g_autofree char *text = text_read_file(path, CKPT_ERROR_USAGE, error);
    return text && parse_config(options, path, text, error);
}

/* Splits at commas; "\," is a comma in a value. */
static void split_list(const char *list, GPtrArray *settings)
{
    GString *setting = g_string_new(NULL);
    for (; *list; list++) {
        if (*list == ',') {
            g_ptr_array_add(settings, g_string_free(setting, FALSE));
            setting = g_string_new(NULL);
            continue;
        }
        list += list[0] == '\\' && list[1] == ',';
        g_string_append_c(setting, *list);
    }
    g_ptr_array_add(settings, g_string_free(setting, FALSE));
}

static bool gather(Options *options, char **args, GPtrArray *settings, GError **error)
{
    static const char *const letters[][2] = {
        {"-f", "foreground"}, {"-h", "help"}, {"-V", "version"}};
    for (bool ended = false; *args; args++) {
        const char *arg = *args;
        if (ended || *arg != '-') {
            g_ptr_array_add(options->operands, g_strdup(arg));
        } else if (g_str_equal(arg, "--")) {
            ended = true;
        } else if (g_str_has_prefix(arg, "--")) {
            bool is_split =
                args[1] && (options_takes_value(options, arg + 2) || g_str_equal(arg, "--config"));
            g_ptr_array_add(settings, g_strjoin("=", arg + 2, is_split ? *++args : NULL, NULL));
        } else if (g_str_has_prefix(arg, "-o") && (arg[2] || args[1])) {
            split_list(arg[2] ? arg + 2 : *++args, settings);
        } else {
            size_t i = 0;
            while (i < G_N_ELEMENTS(letters) && !g_str_equal(arg, letters[i][0]))
                i++;
            if (i == G_N_ELEMENTS(letters))
                return fail(error, CKPT_ERROR_USAGE, "%s '%s'; see 'ckptfs %s --help'",
                            g_str_equal(arg, "-o") ? "nothing follows" : "unknown option", arg,
                            options->command);
            g_ptr_array_add(settings, g_strdup(letters[i][1]));
        }
    }
    return true;
}

bool parse_args(Options *options, char **args, GError **error)
{
    static const char config[] = "config=";
    g_autoptr(GPtrArray) settings = g_ptr_array_new_with_free_func(g_free);
    if (!gather(options, args, settings, error))
        return false;
    for (guint i = 0; i < settings->len; i++) {
        const char *setting = settings->pdata[i];
        if (g_str_has_prefix(setting, config) &&
            !read_config(options, setting + strlen(config), error))
            return false;
    }
    for (guint i = 0; i < settings->len; i++)
        if (!g_str_has_prefix(settings->pdata[i], config) &&
            !set(options, settings->pdata[i], error))
            return false;
    return true;
}
