/* What requests through "latest" and its like need: a steady target for loads, and no saves. */
#pragma once

#include "fuse/dispatch.h"

/* Handles the readlink of an alias. The request's `extra` is the link's text. */
bool aliases_serve_readlink(const Request *request, GError **error);

/* Before an open for reading. False if it must get ESTALE. Sets `extra` if it passed an alias. */
bool aliases_check_open(Request *request);
/* Once such an open has succeeded. May return NULL. */
Hold *aliases_open_file(const Request *request);

/*
 * Before a change of the request's path and of `also`, which may be NULL. Keeps a save to
 * "@latest/x" from overwriting the checkpoint. Returns 0, ESTALE or EROFS.
 */
int aliases_check_change(const Request *request, const char *also);
