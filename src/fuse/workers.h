/*
 * Threads for requests that wait. Each thing waited for has threads of its own, so that one stalled
 * source cannot take those that another needs. Any thread may add a task.
 */
#pragma once

#include <glib.h>

typedef struct Workers Workers;

/* At most `most` tasks of one source run at once. Threads start as they are needed. */
Workers *workers_new(GFunc run, int most);
/* Waits until every task has run. */
void workers_free(Workers *workers);

/* `source` is only compared, and may be NULL. Pools last as long as the workers do. */
void workers_add(Workers *workers, const void *source, void *task);
