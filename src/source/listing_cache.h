/*
 * Keeps a source's listings for as long as they count as fresh, and decides what an old one is
 * still good for when the store stops answering.
 */
#pragma once

#include "base/dir.h"

typedef struct Watch Watch;

/* `fresh_for` is in microseconds. With `allow_stale`, a failed listing gives the last good one. */
Watch *watch_new(Dir *top, gint64 fresh_for, bool allow_stale);
/* Waits for the listings in flight. No Dir of the watch may be used afterwards. */
void watch_free(Watch *watch);

/* A new reference to the source's top folder. */
Dir *watch_open(Watch *watch);

/* Every folder is listed again before it is next used. */
void watch_expire(Watch *watch);

/*
 * Whether the top folder can be listed, even if an old listing would do. Unless `is_patient`, it
 * waits only a moment for a silent store, and is then false with no error.
 */
bool watch_check(Watch *watch, bool is_patient, GError **error);
