#include "base/log.h"

#include "base/error.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <syslog.h>
#include <unistd.h>

#define REPEAT_PAUSE (10 * G_TIME_SPAN_SECOND)
#define RECENT_SLOTS 64
#define PROBLEMS_KEPT 20

static _Atomic int log_fd = STDERR_FILENO; /* Negative for syslog. */

static GMutex lock; /* Guards what follows. */
static struct {
    char *message;
    gint64 time;
} recent[RECENT_SLOTS];
static LogProblem problems[PROBLEMS_KEPT]; /* A ring. */
static uint64_t problem_count, error_count;

bool log_to_file(const char *path, GError **error)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail(error, CKPT_ERROR_USAGE, "%s: %s; give --log-file a path that you can write",
                    path, g_strerror(errno));
    log_fd = fd;
    return true;
}

void log_to_syslog(void)
{
    openlog("ckptfs", LOG_PID, LOG_DAEMON);
    log_fd = -1;
}

/* The kernel repeats a failed read for every page, and a loader repeats it on every rank. */
static bool is_repeat(const char *message)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    gint64 now = g_get_monotonic_time();
    guint slot = g_str_hash(message) % RECENT_SLOTS;
    if (g_strcmp0(recent[slot].message, message) == 0 && now - recent[slot].time < REPEAT_PAUSE)
        return true;
    g_free(recent[slot].message);
    recent[slot].message = g_strdup(message);
    recent[slot].time = now;
    return false;
}

static void keep_problem(bool is_error, const char *message)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    LogProblem *problem = &problems[problem_count++ % PROBLEMS_KEPT];
    g_free(problem->message);
    *problem = (LogProblem){g_get_real_time() / G_USEC_PER_SEC, is_error, g_strdup(message)};
    error_count += is_error;
}

static void problem_clear(void *problem)
{
    g_free(((LogProblem *)problem)->message);
}

GArray *log_problems(uint64_t *errors)
{
    GArray *copies = g_array_new(FALSE, FALSE, sizeof(LogProblem));
    g_array_set_clear_func(copies, problem_clear);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    for (uint64_t i = problem_count - MIN(problem_count, PROBLEMS_KEPT); i < problem_count; i++) {
        LogProblem copy = problems[i % PROBLEMS_KEPT];
        copy.message = g_strdup(copy.message);
        g_array_append_val(copies, copy);
    }
    *errors = error_count;
    return copies;
}

G_GNUC_PRINTF(3, 0)
static void write_line(int priority, const char *level, const char *format, va_list args)
{
    g_autofree char *raw = g_strdup_vprintf(format, args);
    g_autofree char *message = text_printable(raw);
    if (is_repeat(message))
        return;
    if (priority != LOG_INFO)
        keep_problem(priority == LOG_ERR, message);
    if (log_fd < 0) {
        syslog(priority, "%s", message);
        return;
    }
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *time = g_date_time_format(now, "%Y-%m-%dT%H:%M:%SZ");
    g_autofree char *line = g_strdup_printf("%s %s: %s\n", time, level, message);
    while (write(log_fd, line, strlen(line)) < 0 && errno == EINTR)
        continue;
}

void log_info(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line(LOG_INFO, "info", format, args);
    va_end(args);
}

void log_warning(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line(LOG_WARNING, "warning", format, args);
    va_end(args);
}

void log_error(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line(LOG_ERR, "error", format, args);
    va_end(args);
}
