/*
 * The `pattern` and `order` that lookups last found each folder to have. Writes and uploads go by
 * these, as they must not wait for a store, and must see the same after a remount. Paths are the
 * tree's. Any thread may call.
 */
#pragma once

#include "checkpoint/options.h"

#define SETTINGS_NAME "ckptfs.conf"

typedef struct KnownSettings KnownSettings;

/* They are kept in `file`. `mount` must outlive them. */
KnownSettings *known_settings_open(const char *file, const RunOptions *mount, GError **error);
void known_settings_free(KnownSettings *known);

void known_settings_note(KnownSettings *known, const char *folder, const RunOptions *found);
/* The mount's options with those two of the folder. They last as long as `known`. */
const RunOptions *known_settings_in(KnownSettings *known, const char *folder);
