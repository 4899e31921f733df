/*
 *   ckptfs settings 1
 *   ORDER FOLDER REGEX     "step", "mtime" or "mount"; the others with %XX escapes
 *
 * An empty REGEX stands for the mount's.
 */
#include "tree/settings/known_settings.h"

#include "base/log.h"
#include "tree/settings/values.h"

#define HEADER "ckptfs settings 1\n"

struct KnownSettings {
    char *file;
    const RunOptions *mount;
    GMutex lock;         /* Guards the fields below. */
    GHashTable *folders; /* RunOptions, where they differ from those above. */
    GPtrArray *made;     /* Owns them, also those that no longer hold. */
};

static void options_free(void *data)
{
    g_autofree RunOptions *options = data;
    g_clear_pointer(&options->pattern, g_regex_unref);
}

static const char *text_of(const GRegex *pattern)
{
    return pattern ? g_regex_get_pattern(pattern) : "";
}

static bool are_same(const RunOptions *one, const RunOptions *other)
{
    return one->by_mtime == other->by_mtime &&
           g_str_equal(text_of(one->pattern), text_of(other->pattern));
}

static void set(KnownSettings *known, const char *folder, GRegex *pattern, bool by_mtime)
{
    RunOptions *options = g_memdup2(known->mount, sizeof *options);
    options->pattern = pattern ? g_regex_ref(pattern) : NULL;
    options->by_mtime = by_mtime;
    g_ptr_array_add(known->made, options);
    g_hash_table_insert(known->folders, g_strdup(folder), options);
}

static const RunOptions *find(const KnownSettings *known, const char *folder)
{
    if (g_hash_table_size(known->folders) == 0)
        return known->mount;
    g_autofree char *path = g_strdup(folder);
    for (;;) {
        const RunOptions *options = g_hash_table_lookup(known->folders, path);
        if (options || !*path)
            return options ? options : known->mount;
        char *slash = strrchr(path, '/');
        *(slash ? slash : path) = '\0';
    }
}

static bool read_line(KnownSettings *known, const char *line)
{
    g_auto(GStrv) fields = g_strsplit(line, " ", -1);
    if (g_strv_length(fields) != 3)
        return false;
    g_autofree char *folder = g_uri_unescape_string(fields[1], NULL);
    g_autofree char *text = g_uri_unescape_string(fields[2], NULL);
    g_autoptr(GRegex) pattern = text && *text ? pattern_compile_whole(text, NULL) : NULL;
    bool by_mtime = known->mount->by_mtime;
    if (!folder || !text || (*text && !pattern) ||
        (!g_str_equal(fields[0], "mount") && !option_parse_order(fields[0], &by_mtime, NULL)))
        return false;
    set(known, folder, pattern ? pattern : known->mount->pattern, by_mtime);
    return true;
}

static bool load(KnownSettings *known, GError **error)
{
    g_autofree char *text = NULL;
    g_autoptr(GError) failure = NULL;
    if (!g_file_get_contents(known->file, &text, NULL, &failure))
        return g_error_matches(failure, G_FILE_ERROR, G_FILE_ERROR_NOENT) ||
               fail(error, CKPT_ERROR_USAGE, "%s; check --state-dir", failure->message);
    bool ok = g_str_has_prefix(text, HEADER);
    g_auto(GStrv) lines = g_strsplit(ok ? text + strlen(HEADER) : "", "\n", -1);
    for (char **line = lines; ok && *line; line++)
        ok = !**line || read_line(known, *line);
    return ok || fail(error, CKPT_ERROR_USAGE,
                      "%s: is damaged, or from a later ckptfs; delete it, and it is made again",
                      known->file);
}

static void save(const KnownSettings *known)
{
    g_autoptr(GString) text = g_string_new(HEADER);
    GHashTableIter each;
    g_hash_table_iter_init(&each, known->folders);
    for (void *folder, *value; g_hash_table_iter_next(&each, &folder, &value);) {
        const RunOptions *options = value;
        g_string_append(text, options->by_mtime == known->mount->by_mtime ? "mount "
                              : options->by_mtime                         ? "mtime "
                                                                          : "step ");
        g_string_append_uri_escaped(text, folder, "/", FALSE);
        g_string_append_c(text, ' ');
        if (options->pattern != known->mount->pattern)
            g_string_append_uri_escaped(text, text_of(options->pattern), NULL, FALSE);
        g_string_append_c(text, '\n');
    }
    g_autoptr(GError) failure = NULL;
    if (!g_file_set_contents(known->file, text->str, (gssize)text->len, &failure))
        log_warning("%s; the next mount must look up each ckptfs.conf again", failure->message);
}

KnownSettings *known_settings_open(const char *file, const RunOptions *mount, GError **error)
{
    KnownSettings *known = g_new0(KnownSettings, 1);
    known->file = g_strdup(file);
    known->mount = mount;
    g_mutex_init(&known->lock);
    known->folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    known->made = g_ptr_array_new_with_free_func(options_free);
    if (!load(known, error))
        g_clear_pointer(&known, known_settings_free);
    return known;
}

void known_settings_free(KnownSettings *known)
{
    g_hash_table_unref(known->folders);
    g_ptr_array_unref(known->made);
    g_mutex_clear(&known->lock);
    g_free(known->file);
    g_free(known);
}

void known_settings_note(KnownSettings *known, const char *folder, const RunOptions *found)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&known->lock);
    if (are_same(find(known, folder), found))
        return;
    g_hash_table_remove(known->folders, folder);
    if (!are_same(find(known, folder), found))
        set(known, folder, found->pattern, found->by_mtime);
    save(known);
}

const RunOptions *known_settings_in(KnownSettings *known, const char *folder)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&known->lock);
    return find(known, folder);
}
