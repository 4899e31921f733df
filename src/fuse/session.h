/* Mounts a tree and serves it until it is unmounted or the process is told to end. */
#pragma once

#include "upload/uploader.h"

typedef struct {
    const char *mountpoint; /* Absolute, or /dev/fd/N. */
    GPtrArray *options;     /* For the kernel and libfuse, such as "allow_other". */
    /* Called once, from another thread, when the mount answers. May be NULL. */
    void (*ready)(void *data);
    void *data;
    Uploader *uploader; /* May be NULL. */
} SessionOptions;

/* Whether this machine and user can mount at all; the error says what to do if not. */
bool session_check(const char *mountpoint, GError **error);

bool session_run(Tree *tree, const SessionOptions *options, GError **error);
