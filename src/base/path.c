#include "base/path.h"

bool path_is_within(const char *path, const char *folder)
{
    size_t len = strlen(folder);
    return strncmp(path, folder, len) == 0 &&
           (path[len] == '\0' || path[len] == '/' || g_str_has_suffix(folder, "/"));
}

const char *path_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    return g_strndup(path, slash ? (size_t)(slash - path) : 0);
}

char *path_join(const char *folder, const char *name)
{
    return g_strconcat(folder, *folder && *name ? "/" : "", name, NULL);
}

const char *path_within(const char *path, const char *folder)
{
    size_t len = strlen(folder);
    if (len == 0)
        return path;
    return path_is_within(path, folder) ? path + len + (path[len] == '/') : NULL;
}
