#include "store/s3/upload.h"

#include <criterion/criterion.h>

Test(part_size, parts_fit_the_limits_of_s3)
{
    const uint64_t mib = 1 << 20, largest = 10000 * (5120 * mib);
    for (uint64_t size = 1; size <= largest; size += size / 7 + 1) {
        uint64_t part = s3_part_size(size);
        cr_assert(part >= 5 * mib && part <= 5120 * mib && (size + part - 1) / part <= 10000);
    }
    cr_assert_eq(s3_part_size(largest), 5120 * mib);
}
