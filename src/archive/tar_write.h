/* Files as one pax tar that exists nowhere: headers in memory, between the files themselves. */
#pragma once

#include "base/blob.h"

typedef struct {
    const char *path;
    Blob *content;
    uint32_t mode;
    int64_t mtime;
} PackMember;

/* The same members give the same bytes. Takes references to their contents. */
Blob *tar_write(const PackMember *members, size_t count, const char *name, GError **error);
