/*
 * The libdeflate of Debian 12 multiplies 128 bits at a time, and at that speed a check
 * takes over 5% of a local load. So a long range is first folded into one block with the same CRC:
 * each 16 bytes are multiplied by the power of x that moves them a block ahead, and added there.
 */
#include "archive/crc32.h"

#include <libdeflate.h>

#ifdef __x86_64__
#include <immintrin.h>

#define VECTORS 4
#define BLOCK (VECTORS * sizeof(__m256i))
/* x^(1024 + 32) and x^(1024 - 32) modulo the polynomial, with their bits reversed. */
#define AHEAD_LOW 0x1e88ef372
#define AHEAD_HIGH 0x14a7fe880

__attribute__((target("avx2,pclmul,vpclmulqdq"))) static uint32_t
fold_blocks(uint32_t crc, const __m256i_u *from, size_t count)
{
    const __m256i ahead = _mm256_set_epi64x(AHEAD_HIGH, AHEAD_LOW, AHEAD_HIGH, AHEAD_LOW);
    __m256i block[VECTORS];
    for (int i = 0; i < VECTORS; i++)
        block[i] = *from++;
    block[0] ^= _mm256_set_epi64x(0, 0, 0, ~crc);
    while (--count > 0) {
#pragma GCC unroll 4
        for (int i = 0; i < VECTORS; i++)
            block[i] = _mm256_clmulepi64_epi128(block[i], ahead, 0x00) ^
                       _mm256_clmulepi64_epi128(block[i], ahead, 0x11) ^ *from++;
    }
    return libdeflate_crc32(UINT32_MAX, block, BLOCK);
}
#endif

uint32_t crc_update(uint32_t crc, const void *bytes, size_t len)
{
    size_t folded = 0;
#ifdef __x86_64__
    if (len >= 2 * BLOCK && __builtin_cpu_supports("avx2") &&
        __builtin_cpu_supports("vpclmulqdq")) {
        folded = len / BLOCK * BLOCK;
        crc = fold_blocks(crc, bytes, len / BLOCK);
    }
#endif
    return len > folded ? libdeflate_crc32(crc, (const char *)bytes + folded, len - folded) : crc;
}
