#include "tensor/nan_log.h"

#include "base/log.h"

#define MAX_KEPT 256

struct NanLog {
    char *id, *name;
    GStrv inputs;
};

typedef struct {
    char *id, *message;
    size_t input;
} Warning;

/* lock guards the two below it: a ring, in which the oldest warning makes room. */
static GMutex lock;
static Warning kept[MAX_KEPT];
static size_t noted;

NanLog *nan_log_new(const char *id, const char *name, const char *const *inputs, size_t count)
{
    NanLog *log = g_atomic_rc_box_new(NanLog);
    *log = (NanLog){g_strdup(id), g_strdup(name), g_new0(char *, count + 1)};
    for (size_t i = 0; i < count; i++)
        log->inputs[i] = g_strdup(inputs[i]);
    return log;
}

NanLog *nan_log_ref(NanLog *log)
{
    return log ? g_atomic_rc_box_acquire(log) : NULL;
}

static void nan_log_clear(void *data)
{
    NanLog *log = data;
    g_free(log->id);
    g_free(log->name);
    g_strfreev(log->inputs);
}

void nan_log_unref(NanLog *log)
{
    if (log)
        g_atomic_rc_box_release_full(log, nan_log_clear);
}

void nan_log_note(NanLog *log, size_t input, const char *tensor)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    for (size_t i = 0; i < MIN(noted, MAX_KEPT); i++)
        if (kept[i].input == input && g_str_equal(kept[i].id, log->id))
            return;
    g_autofree char *message =
        g_strdup_printf("%s: %s brings NaN into the mean of '%s'; average steps without it",
                        log->name, log->inputs[input], tensor);
    Warning *slot = &kept[noted++ % MAX_KEPT];
    g_free(slot->id);
    g_free(slot->message);
    *slot = (Warning){g_strdup(log->id), g_strdup(message), input};
    g_clear_pointer(&locker, g_mutex_locker_free);
    log_warning("%s", message);
}

GStrv nan_log_warnings(const char *id)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    g_autoptr(GStrvBuilder) warnings = g_strv_builder_new();
    for (size_t i = 0; i < MIN(noted, MAX_KEPT); i++)
        if (g_str_equal(kept[i].id, id))
            g_strv_builder_add(warnings, kept[i].message);
    return g_strv_builder_end(warnings);
}
