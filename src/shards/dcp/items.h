/* Where a distributed checkpoint's items lie in its files, for reading ahead of torch's loader. */
#pragma once

#include "base/dir.h"

typedef struct {
    uint64_t start, size;
    uint32_t order; /* Of its entry in the saved state, and so most likely in a load. */
    bool is_optimizer;
    bool is_replicated; /* Among items that are sharded: every rank reads it, wherever it lies. */
} DcpRange;

typedef struct {
    char *name;
    GArray *items;  /* DcpRange, ascending. */
    uint32_t order; /* The least of theirs. */
} DcpFile;

/* The DcpFile array of the checkpoint in `dir`, by their order. A new reference. */
GArray *dcp_files_of(Dir *dir, GError **error);
