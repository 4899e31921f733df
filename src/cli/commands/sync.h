/* Waiting for uploads, for the commands that do it. */
#pragma once

#include "cli/command.h"

/* With a progress bar that is labelled `path`. Fails with USAGE if the mount uploads nothing. */
json_object *sync_ask(Client *client, const Options *options, const char *path, GError **error);
/* What stays local or unfinished without being a failure. */
void sync_print_notes(json_object *result);
/* One line on standard error for each thing that is left. */
void sync_complain(json_object *result);
