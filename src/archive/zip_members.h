/* A zip's members as an archive's. */
#pragma once

#include "archive/member_list.h"
#include "cache/cache.h"

/* The list owns the zip's directory, and each member's offset is its index there. */
MemberList *zip_members_scan(Blob *file, Cache *cache, GError **error);

/* A compressed or small member is checked against its CRC before its first byte is given. */
Blob *zip_members_open(const Zip *zip, size_t index, const char *name, const char *id, Cache *cache,
                       GError **error);
