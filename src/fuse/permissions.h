/* Other users of a mount. The kernel checks their rights, unless someone else has mounted for us.
 */
#pragma once

#include "fuse/dispatch.h"

#include <unistd.h>

/* Who asks, to g_free(); NULL for the daemon's own user and root. */
User *permissions_user(fuse_req_t req);

/* Whether the caller may reach the request's path, and has `wanted` on it: R_OK or 0. */
bool permissions_check(const Request *request, int wanted, GError **error);
/*
 * A writable mount shows the kernel a local folder's own mode. This drops from its `nodes` those of
 * other sources, unless the caller may list every copy.
 */
bool permissions_filter_listing(const Request *request, GPtrArray *nodes, GError **error);
