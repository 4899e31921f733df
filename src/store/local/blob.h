/* One version of a local file, as the input of a view or an archive. */
#pragma once

#include "base/dir.h"

/* Does not touch the disk until it is read. */
Blob *local_blob_new(const char *path, const Entry *entry);
