/* The user's say in how runs are read. It never changes while the tree is open. */
#pragma once

#include "cache/cache.h"
#include "checkpoint/conventions.h"

typedef struct {
    GRegex *pattern; /* Matches a whole name; NULL for the built-in ones. */
    bool by_mtime;
    char *metric; /* NULL for whichever is found. */
    Direction direction;
    unsigned metric_lag;
    char *weights_key, *ema_key; /* [FILE:]PATH, or NULL. */
    Cache *cache;
} RunOptions;
