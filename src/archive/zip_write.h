/* Lays out a torch zip file around blobs, without reading them. */
#pragma once

#include "base/blob.h"

/* `records` are the storages, by key. */
Blob *zip_write(GBytes *pickle, const GPtrArray *records, const char *name, const char *id);
