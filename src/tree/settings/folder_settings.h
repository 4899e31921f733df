/* ckptfs.conf: how runs are read at and below one folder. */
#pragma once

#include "overlay/overlay.h"
#include "tree/options.h"

/* Owns the options that such files make. Open folders point to them, so they last as the tree does.
 */
typedef struct SettingsTable SettingsTable;

SettingsTable *settings_table_new(void);
void settings_table_free(SettingsTable *table);

/*
 * The options that hold in the folder, given those above it. A file that is bad or cannot be read
 * gives options with `unusable` set, so that stored files can still be reached.
 */
const TreeOptions *folder_settings(const Overlay *folder, const TreeOptions *above, GError **error);
