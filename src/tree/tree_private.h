/* What opening a tree (tree.c) hands to its lookups (lookup.c). */
#pragma once

#include "tree/settings/folder_settings.h"
#include "tree/tree.h"
#include "tree/walkers.h"

struct Tree {
    TreeOptions *options;
    Cache *cache;
    SettingsTable *settings;
    GPtrArray *sources;
    Walkers *walkers;
    LocalLayer *local; /* NULL unless it is writable. */
};

/* A WalkList whose data is the tree. */
GPtrArray *tree_list_ahead(const char *path, const char *root, void *tree);
