#include "fuse/alias/process.h"

#include <errno.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

/* A launcher starts its ranks within this time of each other... */
#define LAUNCH_TIME (10 * G_TIME_SPAN_SECOND)
/* ...and a script that it starts runs its program within this. */
#define MOMENT (2 * G_TIME_SPAN_SECOND)

gint64 process_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * G_TIME_SPAN_SECOND + now.tv_nsec / 1000;
}

/* What follows the last `label` in a file of /proc/ID, or NULL. */
static char *read_after(pid_t id, const char *file, const char *label)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", id, file), *text = NULL;
    const char *at = g_file_get_contents(path, &text, NULL, NULL) ? g_strrstr(text, label) : NULL;
    return at ? g_strdup(at + strlen(label)) : NULL;
}

static pid_t to_id(const char *text)
{
    return (pid_t)g_ascii_strtoll(text, NULL, 10);
}

static bool describe(pid_t id, Process *process)
{
    enum { PARENT = 1, GROUP = 2, STARTED = 19, FIELDS = 21 }; /* After the program's name. */
    g_autofree char *text = read_after(id, "stat", ") ");
    g_auto(GStrv) fields = text ? g_strsplit(text, " ", FIELDS) : NULL;
    *process = (Process){.id = id};
    if (!fields || g_strv_length(fields) < FIELDS)
        return false;
    process->parent = to_id(fields[PARENT]);
    process->group = to_id(fields[GROUP]);
    /* The end of the tick in which it started. */
    process->started = (g_ascii_strtoll(fields[STARTED], NULL, 10) + 1) * G_TIME_SPAN_SECOND /
                       sysconf(_SC_CLK_TCK);
    return true;
}

Process process_of(pid_t thread, uid_t uid)
{
    g_autofree char *leader = read_after(thread, "status", "\nTgid:");
    Process process;
    describe(leader ? to_id(leader) : thread, &process);
    process.uid = uid;
    process.lineage[0] = process.id;
    Process above = process;
    for (int i = 1; i < PROCESS_LINEAGE && above.parent > 0; i++) {
        process.lineage[i] = above.parent;
        if (!describe(above.parent, &above) || process.started - above.started > MOMENT)
            break;
    }
    return process;
}

static bool are_related(const Process *one, const Process *other)
{
    for (int i = 0; i < PROCESS_LINEAGE; i++)
        for (int j = 0; j < PROCESS_LINEAGE; j++)
            if (one->lineage[i] && one->lineage[i] == other->lineage[j])
                return true;
    return false;
}

bool process_is_peer(const Process *one, const Process *other, gint64 then)
{
    if (one->uid != other->uid || !are_related(one, other))
        return false;
    gint64 apart = ABS(one->started - other->started);
    if (one->started <= then)
        return apart <= LAUNCH_TIME || one->parent == other->id;
    /* What starts after the alias has moved is a new job, unless the launch was still going on. */
    return apart <= MOMENT && one->parent == other->parent && one->group == other->group &&
           (kill(other->id, 0) == 0 || errno == EPERM);
}
