/* Hears from inotify which paths of the local folder have changed. One thread may use it. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Changes Changes;

/* Never fails: what cannot be watched only makes changes_are_complete() false. */
Changes *changes_open(const char *top);
void changes_close(Changes *changes);

void changes_watch(Changes *changes, const char *folder);
bool changes_are_complete(const Changes *changes);

/*
 * Waits up to `microseconds` for a change or for changes_wake(), and reports what there is. A new
 * folder is to be walked; so is "" if some changes were lost.
 */
typedef void (*ChangeReport)(const char *path, bool is_new_folder, void *data);
void changes_wait(Changes *changes, gint64 microseconds, ChangeReport report, void *data);
/* Any thread may call this. */
void changes_wake(Changes *changes);
