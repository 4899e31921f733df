/*
 * Whether a source is answering. Its listings and its transfers are followed apart, because a store
 * may list but not deliver, as HDFS does without its datanodes.
 * Any thread may call any of this. Times are monotonic.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* A store that has given nothing for this long is not waited for where something else will do. */
#define STALL_TIME (2 * G_TIME_SPAN_SECOND)
/* What is asked this soon after a failure is part of the same wait. */
#define SAME_WAIT G_TIME_SPAN_SECOND

typedef struct {
    _Atomic bool busy;     /* A request is under way. */
    _Atomic gint64 since;  /* When it last gave something, or was first asked after a rest. */
    _Atomic gint64 failed; /* When a request last timed out; 0 if it has answered since. */
} Service;

typedef struct {
    Service listings, transfers;
} Health;

/* A request is about to be made while none is under way. */
void service_note_start(Service *service, gint64 now);
void service_note_progress(Service *service, gint64 now);

/* Whether it is being asked, and has given nothing for STALL_TIME. */
bool service_is_stalled(const Service *service, gint64 now);
