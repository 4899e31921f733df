/*
 * Threads for requests that wait. Each thing waited for has threads of its own, so that one stalled
 * source cannot take those that another needs. Any thread may add a task.
 */
#pragma once

#include <glib.h>

typedef struct Workers Workers;

/* At most `most` tasks of one lane run at once. Threads start as they are needed. */
Workers *workers_new(GFunc run, int most);
/* Waits until every task has run. */
void workers_free(Workers *workers);

/* `lane` is only compared, and may be NULL. Lanes last as long as the workers do. */
void workers_add(Workers *workers, const void *lane, void *task);
