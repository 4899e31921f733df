#include "base/access.h"

#include <criterion/criterion.h>
#include <unistd.h>

enum { ADA = 60001, BOB, EVE, LAB = 61001, OTHER_LAB };

static bool may_read(Access access, uid_t uid, unsigned groups)
{
    g_autofree User *user = g_malloc0(sizeof *user + 2 * sizeof(gid_t));
    user->uid = uid;
    for (unsigned i = 0; i < 2; i++)
        if (groups >> i & 1)
            user->groups[user->group_count++] = LAB + i;
    return access_permits(access, user, R_OK);
}

static Access nth_access(unsigned n)
{
    static const uint32_t modes[] = {0, 0600, 0640, 0644, 0604, 0040, 0664, 0400};
    return (Access){ADA + (n & 1), LAB + (n >> 1 & 1), modes[n >> 2]};
}

/* An owner can always change a file's mode, so keeps nothing from itself. */
Test(access, nobody_reads_more_than_of_both_inputs)
{
    for (unsigned n = 0; n < 32 * 32; n++) {
        Access one = nth_access(n % 32), other = nth_access(n / 32);
        Access both = access_limit(one, ENTRY_FILE, access_readers(other, ENTRY_FILE));
        for (uid_t uid = ADA; uid <= EVE; uid++)
            for (unsigned groups = 0; groups < 4; groups++)
                cr_assert(!may_read(both, uid, groups) ||
                              ((uid == one.uid || may_read(one, uid, groups)) &&
                               (uid == other.uid || may_read(other, uid, groups))),
                          "%o and %o give %o", one.mode, other.mode, both.mode);
    }
}

Test(access, a_group_keeps_what_its_members_share)
{
    Access both = access_limit((Access){ADA, LAB, 0640}, ENTRY_FILE, (Access){BOB, LAB, 0440});
    cr_assert(may_read(both, ADA, 1) && may_read(both, EVE, 1) && !may_read(both, EVE, 2));
}
