/* Who a request comes from, as far as /proc says. Times are microseconds since boot. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

#define PROCESS_LINEAGE 4

typedef struct {
    pid_t id, parent, group;
    uid_t uid;
    gint64 started;
    /* Itself, the wrapper scripts that were started along with it, and its launcher; then zeros. */
    pid_t lineage[PROCESS_LINEAGE];
} Process;

gint64 process_clock(void);

/* The process that has the thread. One that /proc hides counts as that thread alone. */
Process process_of(pid_t thread, uid_t uid);

/* Whether `one` is a rank that was started with `other`, whose load was up to date at `then`. */
bool process_is_peer(const Process *one, const Process *other, gint64 then);
