/* The user's say in uploads. It never changes while the tree is open. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef enum { UPLOAD_UNSTATED, UPLOAD_FILES, UPLOAD_TAR } UploadFormat;

#define KEEP_ALL (~0U)

typedef struct {
    char *source; /* NULL if nothing is uploaded. */
    UploadFormat format;
    unsigned keep_local;
    GPtrArray *excluded; /* Globs. May be NULL. */
} UploadOptions;
