/* Who may read what is derived from a run. Those who cannot reach the run are kept out above it. */
#pragma once

#include "base/access.h"
#include "run/run.h"

/* Those who may read every file of the checkpoint. `run` may be NULL if they are in its folder. */
Access checkpoint_readers(const Run *run, const Checkpoint *checkpoint);

/* Those who may read every checkpoint, and the files beside them that may hold their scores. */
Access run_readers(Run *run);
