#include "overlay/whiteout_filter.h"

#include <criterion/criterion.h>
#include <unistd.h>

/* Its first listing has the name, and is overtaken by the removal's arrival in the store. */
typedef struct {
    Dir base;
    PathFlags *marks;
} OvertakenDir;

static Listing *list_overtaken(Dir *self, G_GNUC_UNUSED GError **error)
{
    PathFlags *marks = ((OvertakenDir *)self)->marks;
    Listing *listing = listing_new();
    if (path_flags_hide(marks, "last.pt"))
        listing_add(listing, &(Entry){.name = "last.pt", .version = "1"});
    cr_assert(path_flags_change(marks, "last.pt", 0, MARK_WHITEOUT, NULL));
    return listing_finish(listing);
}

static void destroy_nothing(G_GNUC_UNUSED Dir *self)
{
}

Test(whiteout_filter, a_listing_from_before_a_whiteout_was_lifted_is_not_shown)
{
    static const DirOps ops = {.list = list_overtaken, .destroy = destroy_nothing};
    g_autofree char *folder = g_dir_make_tmp("ckptfs-marks-XXXXXX", NULL);
    g_autofree char *file = g_build_filename(folder, "marks", NULL);
    PathFlags *marks = path_flags_open(file, NULL, NULL, NULL);
    cr_assert(path_flags_change(marks, "last.pt", MARK_WHITEOUT, 0, NULL));
    OvertakenDir *store = dir_new(sizeof *store, &ops, "store", "overtaken");
    store->marks = marks;
    g_autoptr(Dir) filtered = whiteout_filter_new(&store->base, marks, NULL);
    g_autoptr(Listing) listing = dir_list(filtered, NULL);
    cr_expect_eq(listing->count, 0);
    path_flags_free(marks);
    unlink(file);
    rmdir(folder);
}
