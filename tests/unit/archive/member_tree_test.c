#include "archive/member_tree.h"

#include <criterion/criterion.h>

/* Each line is "PATH", "PATH/", "PATH -> SYMLINK TARGET" or "PATH = HARD LINK TARGET". */
static MemberTree *index_of(const char *lines)
{
    g_autoptr(MemberList) scan = member_list_new();
    g_auto(GStrv) all = g_strsplit(lines, "\n", -1);
    for (char **line = all; *line; line++) {
        g_auto(GStrv) words = g_strsplit(*line, " ", 3);
        Member member = {.path = words[0], .target = words[1] ? words[2] : "", .size = line - all};
        member.kind = words[1] ? (*words[1] == '=' ? MEMBER_HARDLINK : MEMBER_SYMLINK)
                      : g_str_has_suffix(*line, "/") ? MEMBER_DIR
                                                     : MEMBER_FILE;
        cr_assert(member_list_add(scan, &member, "x.tar", NULL));
    }
    /* By way of the cache's format, so that every case tests that too. */
    g_autoptr(GBytes) packed = member_list_serialize(scan);
    return member_tree_new(member_list_deserialize(packed), "x", "x.tar",
                           access_default(ENTRY_FILE), NULL);
}

/* The top folder's names; a file's is followed by the number of the line that holds its bytes. */
static void assert_top(const char *lines, const char *expected)
{
    g_autoptr(MemberTree) index = index_of(lines);
    g_autoptr(Listing) listing = member_tree_list(index, "");
    g_autoptr(GString) found = g_string_new(NULL);
    for (const Entry *entry = listing->entries; entry < listing->entries + listing->count;
         entry++) {
        g_string_append_printf(found, "%s%s", found->len ? " " : "", entry->name);
        if (entry->kind == ENTRY_FILE)
            g_string_append_printf(found, ":%d", (int)member_tree_member(index, entry)->size);
    }
    cr_assert_str_eq(found->str, expected);
}

Test(index, a_leading_part_is_dropped_only_if_all_members_share_it)
{
    assert_top("./out/\n./out/x/a\n./out/x/b\n._x", "a:1 b:2");
    assert_top("x/a\nREADME", "README:1 x");
    assert_top("xx/a", "xx");
    assert_top("x", "x:0");
}

Test(index, the_last_member_wins_but_a_hard_link_keeps_what_it_was_made_to)
{
    assert_top("a\nb = a\na", "a:2 b:0");
}

Test(index, nothing_leads_outside)
{
    assert_top("../a\n/b\nc/../../d\ne -> /etc/passwd\nf -> ../b\ng = ../a\nh -> b", "b:1 h:1");
    assert_top("d/\nd/up -> ..\nout -> d/up/..\nloop -> loop", "d");
    assert_top("x/a\nx/b -> ../x/a", "a:0");
}
