/* An overlay behind the Dir interface. A subfolder that is a checkpoint is simply its chosen copy.
 */
#include "overlay/overlay.h"

#include "checkpoint/undecoded.h"

#include <stdatomic.h>

typedef struct {
    Dir base;
    Copies *folder;
    Dir *chosen;
    GError *failure;          /* Why no copy could be chosen. */
    Overlay *_Atomic overlay; /* Set once: resolving may decode an archive, so it waits for use. */
} OverlayDir;

static bool check_chosen(const OverlayDir *dir, GError **error)
{
    if (dir->failure)
        g_propagate_error(error, g_error_copy(dir->failure));
    return !dir->failure;
}

static Listing *list(Dir *self, GError **error)
{
    OverlayDir *dir = (OverlayDir *)self;
    if (!dir->overlay && check_chosen(dir, error)) {
        Overlay *overlay = overlay_resolve(dir->folder, error), *none = NULL;
        if (!atomic_compare_exchange_strong(&dir->overlay, &none, overlay))
            overlay_unref(overlay);
    }
    const Overlay *overlay = dir->overlay;
    return overlay ? listing_ref(overlay->listing) : NULL;
}

static OverlayDir *wrap(Copies *folder, Dir *chosen);

static Dir *open_dir(Dir *self, const Entry *entry)
{
    g_autoptr(Copies) child = overlay_child(((OverlayDir *)self)->overlay, entry);
    g_auto(FolderChoice) choice = {0};
    GError *failure = NULL;
    if (choose_folder(child, false, &choice, &failure) && choice.checkpoint &&
        !checkpoint_is_undecoded(choice.checkpoint))
        return dir_ref(choice.dir);
    OverlayDir *dir = wrap(child, choice.dir ? choice.dir : copies_at(child, 0)->dir);
    dir->failure = failure;
    return &dir->base;
}

static Blob *open_blob(Dir *self, const Entry *entry, GError **error)
{
    FileCopy copy;
    if (!overlay_find_file(((OverlayDir *)self)->overlay, entry->name, &copy, error))
        return NULL;
    return dir_open_blob(copy.dir, copy.entry, error);
}

static bool check(Dir *self, GError **error)
{
    const OverlayDir *dir = (OverlayDir *)self;
    const Overlay *overlay = dir->overlay;
    return check_chosen(dir, error) &&
           dir_check(overlay ? overlay->choice.dir : dir->chosen, error);
}

static bool get_undecoded(Dir *self, Blob **archive, GError **error)
{
    const OverlayDir *dir = (OverlayDir *)self;
    return check_chosen(dir, error) && dir_get_undecoded(dir->chosen, archive, error);
}

static void destroy(Dir *self)
{
    OverlayDir *dir = (OverlayDir *)self;
    overlay_unref(dir->overlay);
    g_clear_error(&dir->failure);
    dir_unref(dir->chosen);
    copies_unref(dir->folder);
}

static OverlayDir *wrap(Copies *folder, Dir *chosen)
{
    static const DirOps ops = {.list = list,
                               .open_dir = open_dir,
                               .open_blob = open_blob,
                               .check = check,
                               .find_packed = get_undecoded,
                               .destroy = destroy};
    OverlayDir *dir = dir_new(sizeof *dir, &ops, chosen->name, chosen->id);
    dir->base.is_relisted = folder->lookup->plan.is_retry;
    dir->folder = copies_ref(folder);
    dir->chosen = dir_ref(chosen);
    return dir;
}

Dir *overlay_as_dir(Overlay *overlay)
{
    OverlayDir *dir = wrap(overlay->folder, overlay->choice.dir);
    dir->overlay = overlay_ref(overlay);
    return &dir->base;
}
