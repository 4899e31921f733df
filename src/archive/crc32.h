#pragma once

#include <stddef.h>
#include <stdint.h>

/* As zlib's crc32(), on the processor's carry-less multiplication. */
uint32_t crc_update(uint32_t crc, const void *bytes, size_t len);
