/* Where a distributed checkpoint's items lie in its files, for reading ahead of torch's loader. */
#pragma once

#include "base/dir.h"

typedef struct {
    uint64_t start, size;
    bool is_optimizer;
} DcpRange;

/* The DcpRange array of one file in `dir`, ascending. A new reference. */
GArray *dcp_items_of(Dir *dir, const char *file, GError **error);
