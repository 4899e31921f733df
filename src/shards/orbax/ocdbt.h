/* TensorStore's OCDBT database, in which Orbax keeps its arrays by default. */
#pragma once

#include "shards/orbax/key_store.h"

#define OCDBT_MANIFEST "manifest.ocdbt"

/*
 * The newest version of the database in `folder` of `files`. Reads its index and no value. Fails
 * with INCOMPLETE if a file that it names is missing or too short.
 */
KeyStore *ocdbt_open(const KeyStore *files, const char *folder, GError **error);
