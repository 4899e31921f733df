/* How a daemon ends: the first signal ends the mount, and a second one the uploads too. */
#pragma once

#include "fuse/inodes.h"
#include "upload/uploader.h"

/* Takes over the signals that libfuse handles, for good. NULL once the session has ended. */
void shutdown_set_session(struct fuse_session *session);

/*
 * Uploads what is pending for as long as that makes progress, unless a new mount asks for the state
 * folder. Returns how many are left.
 */
size_t shutdown_finish_uploads(Uploader *uploader, LocalLayer *local);
