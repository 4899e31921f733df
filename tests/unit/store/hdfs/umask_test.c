#include "store/hdfs/umask.h"

#include <criterion/criterion.h>

Test(hdfs_umask, is_octal_or_symbolic)
{
    const char *same[] = {"027", "0027", " 27\n", "u=rwx,g=r-x,o=---", "u=rwx,g=rx,o="};
    uint32_t mask;
    for (size_t i = 0; i < G_N_ELEMENTS(same); i++)
        cr_expect(hdfs_parse_umask(same[i], &mask) && mask == 027, "%s", same[i]);
    cr_expect_not(hdfs_parse_umask("089", &mask));
    cr_expect_not(hdfs_parse_umask("", &mask));
}
