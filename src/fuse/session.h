/* Mounts a tree and serves it until it is unmounted or the process is told to end. */
#pragma once

#include "upload/uploader.h"

typedef struct {
    const char *mountpoint; /* Absolute, or /dev/fd/N. */
    const char *name;       /* The source, as the table of mounts shows it. */
    GPtrArray *options;     /* For the kernel and libfuse, such as "allow_other". */
    /* Called once, when the mount answers. May be NULL. */
    void (*ready)(void *data);
    void *data;
    Uploader *uploader; /* May be NULL. */
} SessionOptions;

/* With an uploader, the program may still wait for stores afterwards: see shutdown.h. */
bool session_run(Tree *tree, const SessionOptions *options, GError **error);
