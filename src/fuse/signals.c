#include "fuse/signals.h"

#include <glib.h>

static guint64 mask(const char *status, const char *label)
{
    const char *line = strstr(status, label);
    return line ? g_ascii_strtoull(line + strlen(label), NULL, 16) : 0;
}

bool signal_is_pending(pid_t thread, int number)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/status", thread);
    g_autofree char *status = NULL;
    if (!g_file_get_contents(path, &status, NULL, NULL))
        return false;
    guint64 pending = mask(status, "\nSigPnd:") | mask(status, "\nShdPnd:");
    return (pending & ~mask(status, "\nSigBlk:")) >> (number - 1) & 1;
}
