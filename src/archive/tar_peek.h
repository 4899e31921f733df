/* A look at the start of a tar, at a cost that does not grow with it. */
#pragma once

#include "cache/cache.h"

/*
 * The names of the first few files, each cut to 100 bytes, from at most 256 KiB of a tar that may
 * be compressed. There are none if it is no tar.
 */
GStrv tar_peek(Blob *file, Cache *cache, GError **error);
