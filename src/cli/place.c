#include "cli/place.h"

#include "archive/archive.h"
#include "base/path.h"
#include "tree/run_names.h"

#include <errno.h>
#include <unistd.h>

/* From a checkpoint's subfolder up to its run. */
#define LEVELS_TO_RUN 2

bool place_is_address(const char *given)
{
    const char *scheme = g_uri_peek_scheme(given);
    return scheme && g_str_has_prefix(given + strlen(scheme), "://");
}

char *place_plain_path(const char *rest)
{
    g_auto(GStrv) names = g_strsplit(rest, "/", -1);
    g_autoptr(GPtrArray) kept = g_ptr_array_new();
    for (char **name = names; *name; name++) {
        if (g_str_equal(*name, "..") && kept->len == 0)
            return NULL;
        if (g_str_equal(*name, ".."))
            g_ptr_array_remove_index(kept, kept->len - 1);
        else if (**name && !g_str_equal(*name, "."))
            g_ptr_array_add(kept, *name);
    }
    g_ptr_array_add(kept, NULL);
    return g_strjoinv("/", (char **)kept->pdata);
}

char *place_source(const Place *place, guint count)
{
    if (place->web_file)
        return g_strdup(place->web_file);
    GString *source = g_string_new(place->origin);
    for (guint i = 0; i < MAX(count, 1); i++)
        g_string_append_printf(source, "/%s", count ? place->names[i] : "");
    return g_string_free(source, FALSE);
}

bool place_has_settings(const Place *place, guint count)
{
    g_autofree char *folder = place_source(place, count);
    g_autofree char *file = g_build_filename(folder, "ckptfs.conf", NULL);
    return !*place->origin && g_file_test(file, G_FILE_TEST_IS_REGULAR);
}

static bool set_names(Place *place, const char *path, GError **error)
{
    g_autofree char *plain = place_plain_path(path);
    place->names = plain ? g_strsplit(plain, "/", -1) : NULL;
    return plain ||
           fail(error, CKPT_ERROR_USAGE, "the path climbs above its top; leave out the '..'");
}

/* The file ends where the address does, or at an archive that is followed by a path. */
static bool parse_web(const char *given, const char *path, Place *place, GError **error)
{
    const char *end = path + strlen(path);
    bool has_query = strpbrk(path, "?#") != NULL;
    for (const char *slash = path; *slash && !has_query && (slash = strchr(slash + 1, '/'));) {
        g_autofree char *before = g_strndup(path, (size_t)(slash - path));
        if (archive_stem_length(path_base_name(before))) {
            end = slash;
            break;
        }
    }
    place->web_file = g_strndup(given, (size_t)(end - given));
    return set_names(place, end, error);
}

static bool parse_address(const char *given, Place *place, GError **error)
{
    const char *host = strstr(given, "://") + strlen("://");
    bool is_web = g_str_has_prefix(g_uri_peek_scheme(given), "http");
    /* S3's settings may hold slashes. */
    if (!is_web && host[strcspn(host, "=/")] == '=' && strchr(host, '@'))
        host = strchr(host, '@');
    const char *path = host + strcspn(host, is_web ? "/?#" : "/");
    place->origin = g_strndup(given, (size_t)(path - given));
    if (is_web)
        return parse_web(given, path, place, error);
    if (!set_names(place, path, error))
        return false;
    while (place->names[place->lowest] && !virtual_is_either_spelling(place->names[place->lowest]))
        place->lowest++;
    return true;
}

/* A run's own `latest` link is left to the tree, which knows whether it counts. */
static bool is_stored_alias(const char *path)
{
    g_autofree char *target = g_file_read_link(path, NULL);
    return target && *target != '/' && !g_str_has_prefix(target, "..") &&
           virtual_is_either_spelling(path_base_name(path));
}

/* Follows the names for as long as they are folders. Returns the rest. */
static char **enter_folders(char folder[PATH_MAX], char **names, GError **error)
{
    for (; *names; names++) {
        g_autofree char *next = g_build_filename(folder, *names, NULL);
        struct stat status;
        if (is_stored_alias(next))
            break;
        int failure = stat(next, &status) != 0 ? errno : S_ISDIR(status.st_mode) ? 0 : ENOTDIR;
        if (failure == ENOENT || failure == ENOTDIR)
            break;
        if (failure || !realpath(next, folder))
            return fail_null(error, errno == EACCES ? CKPT_ERROR_DENIED : CKPT_ERROR_IO,
                             "%s: %s; give a path that you can read", next, g_strerror(errno));
    }
    return names;
}

static bool is_shared_by_all(const Place *place, guint count)
{
    g_autofree char *folder = place_source(place, count);
    struct stat status;
    return count == 0 || stat(folder, &status) != 0 || status.st_mode & S_ISVTX;
}

/* Each folder above costs a listing, so the top is only as high as is needed. */
static void choose_highest(Place *place)
{
    place->highest = place->lowest - (place->lowest > 0);
    for (guint count = place->highest; count-- > 0 && !is_shared_by_all(place, count);)
        if (place->lowest - count <= LEVELS_TO_RUN || place_has_settings(place, count))
            place->highest = count;
}

static bool parse_local(const char *given, Place *place, GError **error)
{
    char folder[PATH_MAX] = "/";
    if (!*given || (*given != '/' && !getcwd(folder, sizeof folder)))
        return fail(error, CKPT_ERROR_USAGE, "'%s': No such file or directory; give a path", given);
    g_auto(GStrv) names = g_strsplit(given, "/", -1);
    char **left = enter_folders(folder, names, error);
    if (!left)
        return false;
    g_autofree char *rest = g_strjoinv("/", left), *whole = g_strjoin("/", folder, rest, NULL);
    g_autofree char *below = place_plain_path(rest);
    if (!below)
        return fail(error, CKPT_ERROR_USAGE, "%s: '%s' is no folder; leave out the '..' after it",
                    given, *left);
    place->origin = g_strdup("");
    for (const char *at = folder; *at; at++)
        place->lowest += at[0] == '/' && at[1];
    if (!set_names(place, whole, error))
        return false;
    choose_highest(place);
    return true;
}

bool place_parse(const char *given, Place *place, GError **error)
{
    return (place_is_address(given) ? parse_address : parse_local)(given, place, error);
}

void place_clear(Place *place)
{
    g_free(place->origin);
    g_strfreev(place->names);
    g_free(place->web_file);
}
