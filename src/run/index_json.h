/* @index.json: a run's checkpoints, and why each virtual name leads where it does. */
#pragma once

#include "base/json.h"
#include "run/run.h"

/* Probes every checkpoint. */
json_object *index_json_describe(Run *run, GError **error);
