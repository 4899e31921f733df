/* The parts of a mount's status that other answers quote. Each is an array. */
#pragma once

#include "control/answer.h"
#include "tree/tree.h"

/* Asks each source, but waits only a moment for one that is silent. */
json_object *status_of_sources(Tree *tree);

/* The log's last warnings and errors; only those that hold `about`, unless that is NULL. */
json_object *status_of_problems(const char *about, uint64_t *errors);
