/* The parts of a mount's status that other answers quote. */
#pragma once

#include "control/json.h"
#include "upload/uploader.h"

/* An array of the log's last warnings and errors; only those that hold `about`, unless that is
 * NULL. */
json_object *status_of_problems(const char *about, uint64_t *errors);

/* NULL if `uploader` is. */
json_object *status_of_uploads(Uploader *uploader);
