#include "fuse/inodes.h"

#include <criterion/criterion.h>
#include <errno.h>

static Inodes *inodes;
static Node *looked_up;
static fuse_ino_t ino;
static InodeOpen opened;

static Node *version(const char *content)
{
    g_autoptr(GBytes) bytes = g_bytes_new(content, strlen(content));
    return node_new_file("model.pt", blob_from_bytes(bytes, "model.pt"), 1);
}

static fuse_ino_t look_up(const Node *node)
{
    struct fuse_entry_param entry;
    inodes_enter(inodes, "model.pt", node, &entry);
    return entry.ino;
}

static void set_up(void)
{
    inodes = inodes_new(NULL);
    looked_up = version("old");
    ino = look_up(looked_up);
}

static void tear_down(void)
{
    node_free(looked_up);
    inodes_free(inodes);
}

TestSuite(inodes, .init = set_up, .fini = tear_down);

Test(inodes, an_inode_follows_a_change_without_its_old_pages)
{
    g_autoptr(Node) changed = version("new");
    cr_assert_eq(inodes_open(inodes, ino, changed, &opened), ESTALE);
    fuse_ino_t other = look_up(changed);
    inodes_follow_change(inodes, ino, changed);
    for (int i = 0; i < 2; i++) {
        cr_assert_eq(inodes_open(inodes, ino, changed, &opened), 0);
        cr_assert_not(opened.is_unchanged);
    }
    cr_assert_eq(look_up(changed), other);
    cr_assert_neq(look_up(looked_up), ino);
}

Test(inodes, one_that_is_open_keeps_its_version)
{
    g_autoptr(Node) changed = version("new");
    cr_assert_eq(inodes_open(inodes, ino, looked_up, &opened), 0);
    inodes_follow_change(inodes, ino, changed);
    cr_assert_eq(inodes_open(inodes, ino, changed, &opened), ESTALE);
}

Test(inodes, another_size_or_mode_is_not_followed)
{
    g_autoptr(Node) longer = version("longer");
    g_autoptr(Node) private = version("new");
    private->mode = 0600;
    inodes_follow_change(inodes, ino, longer);
    inodes_follow_change(inodes, ino, private);
    cr_assert_eq(inodes_open(inodes, ino, looked_up, &opened), 0);
    cr_assert(opened.is_unchanged);
}
