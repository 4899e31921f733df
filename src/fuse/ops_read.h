/* An open file, as its handlers share it. */
#pragma once

#include "fuse/dispatch.h"
#include "readahead/readahead.h"
#include "write/edit.h"

typedef struct {
    int fd;            /* A local file's, else negative. A reader borrows it from the inode. */
    OpenWriter *lease; /* Only if it is open for writing. */
    Blob *blob;
    Readahead *readahead;
    bool drops_behind; /* As in Context. */
    Hold *hold;        /* If it was opened through an alias. */
} OpenFile;

static inline OpenFile *open_file_of(const struct fuse_file_info *file)
{
    return GSIZE_TO_POINTER(file->fh);
}

static inline Locker locker_of(fuse_ino_t ino, const struct fuse_file_info *file)
{
    return (Locker){ino, open_file_of(file)->fd, file->fh, file->lock_owner};
}

/* For files that are open for writing. */
void ops_write_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file);
void ops_write_close(Server *server, fuse_ino_t ino, OpenFile *open);
