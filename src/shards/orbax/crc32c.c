#include "shards/orbax/crc32c.h"

#include <string.h>

#define POLYNOMIAL 0x82f63b78U

/* Only indexes are summed, so a bit at a time will do. */
uint32_t crc32c(const uint8_t *bytes, size_t len)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < len; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1) * POLYNOMIAL;
    }
    return ~crc;
}

bool crc32c_matches(const uint8_t *bytes, size_t len)
{
    uint32_t stored;
    if (len < sizeof stored)
        return false;
    memcpy(&stored, bytes + len - sizeof stored, sizeof stored);
    return stored == crc32c(bytes, len - sizeof stored);
}
