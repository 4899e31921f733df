#include "archive/crc32.h"
#include "archive/crc_sum.h"

#include <criterion/criterion.h>
#include <zlib.h>

#define SIZE 100003

Test(crc_sum, overlapping_ranges_in_any_order_give_zlib_s_sum_with_the_last_new_byte)
{
    g_autoptr(GRand) chance = g_rand_new_with_seed(1);
    g_autofree uint8_t *data = g_malloc(SIZE);
    for (int round = 0; round < 20; round++) {
        for (size_t i = 0; i < SIZE; i++)
            data[i] = (uint8_t)g_rand_int(chance);
        g_autofree bool *seen = g_new0(bool, SIZE);
        CrcSum sum = {0};
        uint32_t crc = 0;
        for (size_t left = SIZE; left > 0;) {
            gint32 from = g_rand_int_range(chance, -4000, SIZE);
            gint32 to = from + g_rand_int_range(chance, 1, 9000);
            size_t start = (size_t)MAX(from, 0), end = (size_t)CLAMP(to, 1, SIZE);
            for (size_t i = start; i < end; i++) {
                left -= !seen[i];
                seen[i] = true;
            }
            cr_assert_eq(crc_sum_add(&sum, SIZE, data + start, end - start, start, &crc),
                         left == 0);
        }
        cr_assert_eq(crc, crc32(0, data, SIZE));
        cr_assert(crc_sum_add(&sum, SIZE, data, 1, 0, &crc));
        cr_assert_eq(crc, crc32(0, data, SIZE));
        crc_sum_clear(&sum);
    }
}

Test(crc_sum, every_length_and_alignment_gives_zlib_s_sum)
{
    uint8_t data[1100];
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (uint8_t)(i * i / 7);
    for (uint32_t len = 0; len < 1000; len++)
        cr_assert_eq(crc_update(len * 7919, data + len % 33, len),
                     crc32(len * 7919UL, data + len % 33, len));
}
