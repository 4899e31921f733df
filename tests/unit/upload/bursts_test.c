#include "upload/local/bursts.h"

#include "base/time.h"

#include <criterion/criterion.h>
#include <glib.h>

/* A letter is a write that takes a second, and a space ten minutes. Capitalizes the ends of saves.
 */
static void check(const char *expected)
{
    g_autofree char *found = g_ascii_strdown(expected, -1);
    Bursts bursts = {0};
    int64_t time = 1000 * NANO, written[128] = {0};
    for (char *file = found; *file; time += *file == ' ' ? 600 * NANO : NANO, file++) {
        if (*file == ' ')
            continue;
        int64_t before = written[(int)*file];
        written[(int)*file] = time;
        if (bursts_note(&bursts, (char[]){*file, 0}, time, before))
            *file = g_ascii_toupper(*file);
    }
    cr_expect_str_eq(found, expected);
}

Test(bursts, a_save_that_is_repeated_ends_where_the_last_did)
{
    check("mom moM moM mo");
    check("mosmo mosmO");
}

Test(bursts, half_of_a_next_save_is_never_an_end)
{
    check("mo mo mom");
    check("momo momo mom");
    check("m om om om");
    check("m omom omom omom");
    check("mom o mom o mom");
}
