/* The checksum of OCDBT's nodes and of zarr's indexes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

uint32_t crc32c(const uint8_t *bytes, size_t len);
/* Whether the last four bytes are the checksum of those before them. */
bool crc32c_matches(const uint8_t *bytes, size_t len);
