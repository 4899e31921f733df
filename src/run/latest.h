/* Which of a run's checkpoints are the newest. */
#pragma once

#include "run/run.h"

/*
 * What `latest` leads to. Fails with ABSENT if no checkpoint is complete, and with another error if
 * the evidence leaves two answers or the newest is past a limit.
 */
const Checkpoint *latest_find(Run *run, GError **error);
/* The same, and appends to `why` what it went by. */
const Checkpoint *latest_explain(Run *run, GString *why, GError **error);

/* The series' candidates, one for each checkpoint, newest first: by step, or under --order=mtime.
 */
GPtrArray *latest_order(Run *run, GError **error);

/* A sentence if a lower step was saved after `latest`, as after a rollback; else NULL. */
char *latest_warning(const Run *run, const Checkpoint *latest);
