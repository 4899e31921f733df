#include "base/memory_limit.h"

#include <glib.h>
#include <unistd.h>

/* The least of `limit` and of what `file` says in the group and in those above it. */
static uint64_t lower_to_group(uint64_t limit, const char *top, char *group, const char *file)
{
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        g_autofree char *path = g_build_filename(top, group, file, NULL);
        g_autofree char *text = NULL;
        if (g_file_get_contents(path, &text, NULL, NULL) && g_ascii_isdigit(*text))
            limit = MIN(limit, g_ascii_strtoull(text, NULL, 10));
    }
    return limit;
}

uint64_t memory_limit(void)
{
    uint64_t limit = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    g_autofree char *text = NULL;
    if (!g_file_get_contents("/proc/self/cgroup", &text, NULL, NULL))
        return limit;
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++) {
        /* NUMBER:CONTROLLERS:GROUP, where version 2 names no controllers. */
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
        if (g_strv_length(fields) == 3 && !*fields[1])
            limit = lower_to_group(limit, "/sys/fs/cgroup", fields[2], "memory.max");
        else if (g_strv_length(fields) == 3 && g_str_equal(fields[1], "memory"))
            limit =
                lower_to_group(limit, "/sys/fs/cgroup/memory", fields[2], "memory.limit_in_bytes");
    }
    return limit;
}
