/* What opening a tree (tree.c) hands to its lookups (lookup.c). */
#pragma once

#include "tree/settings/folder_settings.h"
#include "tree/tree.h"

struct Tree {
    TreeOptions *options;
    Cache *cache;
    SettingsTable *settings;
    GPtrArray *sources;
    LocalLayer *local; /* NULL unless it is writable. */
};
