#include "cli/parse_args.h"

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

/* Cuts off the quotes and a comment. A "#" or ";" opens one only after a space, outside quotes. */
static char *tidy_value(char *value)
{
    char *closing = *value && strchr("\"'", *value) ? strchr(value + 1, *value) : NULL;
    for (char *at = closing ? closing : value; *at; at++)
        if (g_ascii_isspace(at[0]) && (at[1] == '#' || at[1] == ';'))
            at[1] = '\0';
    size_t len = strlen(g_strchomp(value));
    if (!closing || value[len - 1] != *value)
        return value;
    value[len - 1] = '\0';
    return value + 1;
}

/* "name = value" without the spaces, and "name: value" likewise. */
static char *tidy_line(char *line)
{
    line += g_str_has_prefix(line, "--") ? 2 : 0;
    size_t name_len = strcspn(line, "=: \t");
    char *rest = line + name_len + strspn(line + name_len, " \t");
    if (strchr("#;", *rest)) /* Or the end. */
        return g_strndup(line, name_len);
    rest += *rest == '=' || *rest == ':';
    size_t spaces = strspn(rest, " \t");
    bool is_comment = spaces > 0 && strchr("#;", rest[spaces]);
    return g_strdup_printf("%.*s=%s", (int)name_len, line,
                           is_comment ? "" : tidy_value(rest + spaces));
}

bool parse_config(Options *options, const char *name, const char *text, GError **error)
{
    static Pattern line_end = {.source = "\\r\\n?|\\n"};
    g_autoptr(GString) plain = g_string_new(text);
    g_string_replace(plain, "\u00a0", " ", 0); /* Comes with text that is pasted from a page. */
    g_auto(GStrv) lines = g_regex_split(pattern_regex(&line_end), plain->str, 0);
    for (char **line = lines; *line; line++) {
        if (strchr("#;[", *g_strstrip(*line)))
            continue;
        g_autofree char *setting = tidy_line(*line);
        if (!set(options, setting, error)) {
            g_prefix_error(error, "%s, line %td: ", name, line - lines + 1);
            return false;
        }
    }
    return true;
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
