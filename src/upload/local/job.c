#include "upload/local/job.h"

#include "base/text.h"
#include "base/time.h"

#include <inttypes.h>
#include <unistd.h>

#define MOST_ANCESTORS 16
#define FORKED_WITHOUT_EXEC 0x40
/* A fork that is made for a save writes at once. One that has run for this long is a trainer. */
#define YOUNGEST_FORKED_JOB (5 * NANO)

/* Counted from the state, which follows the name in /proc/PID/stat. */
enum { FIELD_STATE = 0, FIELD_PARENT = 1, FIELD_FLAGS = 6, FIELD_STARTED = 19 };

typedef struct {
    char name[32];
    bool is_dead, is_fork;
    int64_t parent, started;
} ProcessStat;

static char *read_proc(int64_t pid, const char *name)
{
    g_autofree char *path = g_strdup_printf("/proc/%" PRId64 "/%s", pid, name);
    char *text = NULL;
    g_file_get_contents(path, &text, NULL, NULL);
    return text;
}

static bool read_process(int64_t pid, ProcessStat *process)
{
    g_autofree char *text = read_proc(pid, "stat");
    char *start = text ? strchr(text, '(') : NULL, *end = text ? strrchr(text, ')') : NULL;
    g_auto(GStrv) fields = start && end && end[1] ? g_strsplit(end + 2, " ", -1) : NULL;
    if (!fields || g_strv_length(fields) <= FIELD_STARTED)
        return false;
    *process = (ProcessStat){
        .is_dead = strchr("ZX", *fields[FIELD_STATE]) != NULL,
        .is_fork = (g_ascii_strtoull(fields[FIELD_FLAGS], NULL, 10) & FORKED_WITHOUT_EXEC) != 0,
        .parent = g_ascii_strtoll(fields[FIELD_PARENT], NULL, 10),
        .started = g_ascii_strtoll(fields[FIELD_STARTED], NULL, 10)};
    *end = '\0';
    g_strlcpy(process->name, start + 1, sizeof process->name);
    return true;
}

int64_t job_boot_time(void)
{
    struct timespec up = {0};
    clock_gettime(CLOCK_BOOTTIME, &up);
    return g_get_real_time() * 1000 - nanoseconds(&up);
}

static bool is_helper(const ProcessStat *process)
{
    static Pattern tool = {.source = "^(?:cp|mv|ln|dd|cat|tee|tar|unzip|rsync|scp|install|mkdir|"
                                     "touch|sed|gzip|pigz|zstd|xz|xargs|curl|wget)$"};
    return pattern_matches(&tool, process->name) ||
           (process->is_fork && g_str_has_suffix(process->name, "sh"));
}

Job job_of(int64_t thread)
{
    g_autofree char *status = thread > 0 ? read_proc(thread, "status") : NULL;
    const char *group = status ? strstr(status, "\nTgid:") : NULL;
    int64_t pid = group ? g_ascii_strtoll(group + strlen("\nTgid:"), NULL, 10) : 0;
    Job job = {0};
    ProcessStat process;
    for (int i = 0; i < MOST_ANCESTORS && pid > 0 && read_process(pid, &process); i++) {
        if (i == 0)
            job.own = (JobProcess){pid, process.started};
        job.pid = pid;
        job.started = process.started;
        int64_t began = job_boot_time() + process.started * (NANO / sysconf(_SC_CLK_TCK));
        if (!job.since && !is_helper(&process))
            job.since = began;
        bool is_old = g_get_real_time() * 1000 - began >= YOUNGEST_FORKED_JOB;
        if (job.since && (!process.is_fork || (is_old && !is_helper(&process))))
            break;
        pid = process.parent > 1 ? process.parent : 0;
    }
    return job;
}

bool job_has_ended(int64_t pid, int64_t started)
{
    ProcessStat process;
    return !read_process(pid, &process) || process.is_dead || process.started != started;
}
