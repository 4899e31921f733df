/* Finds a tar's members through libarchive, reading headers and skipping data. */
#pragma once

#include "archive/member_list.h"

#define TAR_BLOCK 512

bool tar_is_header(const uint8_t block[TAR_BLOCK]);

/* A tar that is cut short gives a list that is not `whole`; a damaged one fails with FORMAT. */
MemberList *tar_scan(Blob *file, GError **error);
/* The same for a compressed one, all of which it decodes into the cache. */
MemberList *tar_scan_compressed(Blob *file, Codec codec, Cache *cache, GError **error);
