/* Everything that shapes a tree. It never changes while the tree is open. */
#pragma once

#include "checkpoint/options.h"
#include "store/store.h"

typedef struct {
    GPtrArray *sources; /* "SOURCE" or "NAME=SOURCE", in order. */
    StoreOptions store;
    CacheOptions cache;
    double refresh; /* Seconds. */
    bool allow_stale, hide_views, show_views, hide_incomplete, inline_fp32;
    bool writable;
    char *state_dir;                /* NULL for the default. */
    RunOptions run;                 /* The tree sets its cache. */
    GPtrArray *trainable;           /* GRegex. */
    char *base;                     /* The model that merged/ folds adapters into, or NULL. */
    char *mounted_top;              /* The mountpoint, if there is one. */
    struct Tree *tree;              /* The tree sets it. */
    struct SettingsTable *settings; /* Likewise. */
    /* Below a ckptfs.conf: */
    char *unusable; /* What is wrong with it, or NULL. */
    bool has_folder_trainable;
} TreeOptions;
