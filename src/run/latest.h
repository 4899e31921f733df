/* Which of a run's checkpoints are the newest. */
#pragma once

#include "run/run.h"

/* What `latest` leads to. Fails with ABSENT if no checkpoint is complete. */
const Checkpoint *latest_find(Run *run, GError **error);

/* The series's groups, newest first: by step, or by time under --order=mtime. */
GPtrArray *latest_order(Run *run, GError **error);

/* The newest complete one of the unnumbered checkpoints that have `role`. Fails with ABSENT. */
const Checkpoint *latest_of_role(Run *run, Role role, GError **error);

/* A sentence if a lower step was saved after `latest`, as after a rollback; else NULL. */
char *latest_warning(const Run *run, const Checkpoint *latest);
