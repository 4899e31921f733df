#include "upload/local/changes.h"

#include "base/log.h"
#include "base/path.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <unistd.h>

#define EVENTS                                                                                     \
    (IN_CLOSE_WRITE | IN_CREATE | IN_MOVED_TO | IN_MOVED_FROM | IN_DELETE | IN_ONLYDIR |           \
     IN_DONT_FOLLOW | IN_EXCL_UNLINK)

struct Changes {
    char *top;
    int fd, wake_fd;
    GHashTable *folders; /* Watch descriptor -> path. */
    bool is_complete;
};

static void give_up(Changes *changes)
{
    if (changes->is_complete)
        log_warning(
            "%s: cannot be watched in full (%s), so saves that bypass the mount are noticed "
            "later; raise fs.inotify.max_user_watches and max_user_instances",
            changes->top, g_strerror(errno));
    changes->is_complete = false;
}

Changes *changes_open(const char *top)
{
    Changes *changes = g_new(Changes, 1);
    *changes = (Changes){.top = g_strdup(top),
                         .wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC),
                         .folders = g_hash_table_new_full(NULL, NULL, NULL, g_free),
                         .is_complete = true};
    changes->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (changes->fd < 0)
        give_up(changes);
    return changes;
}

void changes_close(Changes *changes)
{
    if (changes->fd >= 0)
        close(changes->fd);
    close(changes->wake_fd);
    g_hash_table_unref(changes->folders);
    g_free(changes->top);
    g_free(changes);
}

/* A folder that has moved keeps its descriptor, and gets its new path here. */
void changes_watch(Changes *changes, const char *folder)
{
    g_autofree char *path = g_build_filename(changes->top, folder, NULL);
    int watch = changes->fd < 0 ? -1 : inotify_add_watch(changes->fd, path, EVENTS);
    if (watch >= 0)
        g_hash_table_insert(changes->folders, GINT_TO_POINTER(watch), g_strdup(folder));
    else if (errno == ENOSPC || errno == ENOMEM)
        give_up(changes);
}

bool changes_are_complete(const Changes *changes)
{
    return changes->is_complete;
}

static void report_event(Changes *changes, const struct inotify_event *event, ChangeReport report,
                         void *data)
{
    const char *folder = g_hash_table_lookup(changes->folders, GINT_TO_POINTER(event->wd));
    if (event->mask & IN_Q_OVERFLOW) {
        report("", true, data);
    } else if (event->mask & IN_IGNORED) {
        g_hash_table_remove(changes->folders, GINT_TO_POINTER(event->wd));
    } else if (folder && event->len) {
        g_autofree char *path = path_join(folder, event->name);
        report(path, event->mask & IN_ISDIR && event->mask & (IN_CREATE | IN_MOVED_TO), data);
    }
}

void changes_wait(Changes *changes, gint64 microseconds, ChangeReport report, void *data)
{
    struct pollfd fds[] = {{.fd = changes->wake_fd, .events = POLLIN},
                           {.fd = changes->fd, .events = POLLIN}};
    poll(fds, G_N_ELEMENTS(fds), (int)CLAMP((microseconds + 999) / 1000, 0, G_MAXINT));
    eventfd_t count;
    eventfd_read(changes->wake_fd, &count);
    char buffer[1 << 16] __attribute__((aligned(__alignof__(struct inotify_event))));
    ssize_t len = changes->fd < 0 ? 0 : read(changes->fd, buffer, sizeof buffer);
    for (ssize_t at = 0; at < len;) {
        const struct inotify_event *event = (const void *)(buffer + at);
        report_event(changes, event, report, data);
        at += (ssize_t)(sizeof *event + event->len);
    }
}

void changes_wake(Changes *changes)
{
    eventfd_write(changes->wake_fd, 1);
}
