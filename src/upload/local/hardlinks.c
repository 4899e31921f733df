#include "upload/local/hardlinks.h"

#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "store/local/dir.h"
#include "store/local/own_changes.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <unistd.h>

#define FORMAT_VERSION 1
#define OPEN_FOLDERS 16
#define COPIED_PIECE ((size_t)1 << 30)
#define LABEL "parcel"
#define FOLDER "folder"
#define TRASH "trash"
#define SET_ASIDE "set-aside"
#define UNFINISHED "unfinished"

static const char *const kind_names[] = {"folder", "file", "loose"};

struct HardlinkStore {
    char *root, *source;
    char *private_folder; /* In the source, above `root`; or NULL. */
    GMutex emptying;      /* Taken before... */
    GMutex lock;          /* ...this, which guards the trash. */
    GQueue trash;         /* Paths to delete. */
};

static bool fail_disk(const char *file, GError **error)
{
    error_set_errno(error, errno, file);
    return false;
}

static int remove_one(const char *file, const struct stat *status, int type,
                      G_GNUC_UNUSED struct FTW *place)
{
    int ticket = type == FTW_F && status->st_nlink > 1 ? local_relink_begin(file) : -1;
    remove(file);
    local_relink_end(ticket);
    return 0;
}

static void remove_all(const char *file)
{
    nftw(file, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

/* Linking a folder always fails, but with EXDEV only across mounts, even of one device. */
static bool can_link(const char *from_folder, const char *to_folder)
{
    struct stat from, to;
    g_autofree char *name = g_build_filename(to_folder, "probe", NULL);
    return stat(from_folder, &from) == 0 && stat(to_folder, &to) == 0 && from.st_dev == to.st_dev &&
           link(from_folder, name) != 0 && errno != EXDEV;
}

HardlinkStore *hardlinks_open(const char *state_folder, const char *source, const char *sender)
{
    HardlinkStore *hardlinks = g_new0(HardlinkStore, 1);
    hardlinks->source = g_strdup(source);
    g_mutex_init(&hardlinks->lock);
    g_mutex_init(&hardlinks->emptying);
    g_autofree char *outside = g_build_filename(state_folder, "held", NULL);
    g_autofree char *inside = g_build_filename(source, LOCAL_PRIVATE_NAME, sender, NULL);
    /* One that an earlier mount left in use is kept to, though the mounts may have changed. */
    bool is_inside = g_file_test(inside, G_FILE_TEST_IS_DIR) ||
                     (!g_file_test(outside, G_FILE_TEST_IS_DIR) && !can_link(source, state_folder));
    hardlinks->root = g_strdup(is_inside ? inside : outside);
    hardlinks->private_folder = is_inside ? g_path_get_dirname(hardlinks->root) : NULL;
    return hardlinks;
}

void hardlinks_close(HardlinkStore *hardlinks)
{
    hardlinks_empty_trash(hardlinks);
    g_mutex_clear(&hardlinks->lock);
    g_mutex_clear(&hardlinks->emptying);
    if (rmdir(hardlinks->root) == 0 && hardlinks->private_folder)
        rmdir(hardlinks->private_folder);
    g_free(hardlinks->root);
    g_free(hardlinks->source);
    g_free(hardlinks->private_folder);
    g_free(hardlinks);
}

static char *place_of(const HardlinkStore *hardlinks, const char *unit, const char *name)
{
    g_autofree char *digest = text_digest(unit, strlen(unit));
    return g_build_filename(hardlinks->root, digest, name, NULL);
}

static char *held_file(const HardlinkStore *hardlinks, const char *unit, const char *path)
{
    g_autofree char *files = place_of(hardlinks, unit, "files");
    return g_build_filename(files, path + (path_base_name(unit) - unit), NULL);
}

static char *read_label(const char *place, UnitKind *kind)
{
    g_autofree char *file = g_build_filename(place, LABEL, NULL), *text = NULL;
    gsize len;
    if (!g_file_get_contents(file, &text, &len, NULL))
        return NULL;
    g_autoptr(json_object) label = json_parse(file, text, len, NULL);
    const char *path = json_text(label, "path");
    for (*kind = 0; path && *kind < G_N_ELEMENTS(kind_names); ++*kind)
        if (g_strcmp0(json_text(label, "kind"), kind_names[*kind]) == 0)
            return g_uri_unescape_string(path, NULL);
    return NULL;
}

static bool write_label(const HardlinkStore *hardlinks, const UploadUnit *unit, GError **error)
{
    g_autofree char *files = place_of(hardlinks, unit->path, "files");
    g_autofree char *file = place_of(hardlinks, unit->path, LABEL);
    if (access(file, F_OK) == 0)
        return true;
    if (g_mkdir_with_parents(files, 0700) != 0)
        return fail_disk(files, error);
    g_autofree char *path = g_uri_escape_string(unit->path, "/=", FALSE);
    g_autofree char *text = g_strdup_printf("{\"version\":%d,\"path\":\"%s\",\"kind\":\"%s\"}\n",
                                            FORMAT_VERSION, path, kind_names[unit->kind]);
    g_autoptr(GError) failure = NULL;
    /* Renamed into place but not synced: a crash that loses it leaves the unit to be found again.
     */
    GFileSetContentsFlags flags =
        G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING;
    return g_file_set_contents_full(file, text, -1, flags, 0600, &failure) ||
           fail(error, CKPT_ERROR_IO, "%s", failure->message);
}

void hardlinks_recover(HardlinkStore *hardlinks,
                       void (*found)(UnitKind kind, const char *path, void *data), void *data)
{
    g_autoptr(GDir) dir = g_dir_open(hardlinks->root, 0, NULL);
    for (const char *name; dir && (name = g_dir_read_name(dir));) {
        g_autofree char *place = g_build_filename(hardlinks->root, name, NULL);
        UnitKind kind = UNIT_LOOSE;
        g_autofree char *path = g_str_has_prefix(name, TRASH) ? NULL : read_label(place, &kind);
        if (path)
            found(kind, path, data);
        else
            remove_all(place);
    }
}

bool hardlinks_stat_folder(HardlinkStore *hardlinks, const char *path, struct stat *status)
{
    g_autofree char *file = place_of(hardlinks, path, FOLDER);
    return stat(file, status) == 0;
}

/* The held folder itself has to stay open to this daemon, so an empty file has its attributes. */
static void note_folder(const HardlinkStore *hardlinks, const UploadUnit *local)
{
    g_autofree char *own = g_build_filename(hardlinks->source, local->path, NULL);
    g_autofree char *file = place_of(hardlinks, local->path, FOLDER);
    struct stat status;
    if (local->kind == UNIT_FOLDER && stat(own, &status) == 0 &&
        (mknod(file, S_IFREG, 0) == 0 || errno == EEXIST) &&
        chmod(file, status.st_mode & 0777) == 0 && chown(file, status.st_uid, status.st_gid) != 0)
        g_debug("%s: keeps the daemon as its owner", file);
}

bool hardlinks_has(HardlinkStore *hardlinks, const char *unit, const char *path,
                   const struct stat *status)
{
    g_autofree char *file = held_file(hardlinks, unit, path);
    struct stat held;
    return stat(file, &held) == 0 && held.st_ino == status->st_ino && held.st_dev == status->st_dev;
}

/* Puts what has been made at `fresh` in the place of `file`. */
static bool install(const char *fresh, const char *file, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(file);
    if (g_file_test(file, G_FILE_TEST_IS_DIR))
        remove_all(file);
    bool ok = (g_mkdir_with_parents(folder, 0700) == 0 && rename(fresh, file) == 0) ||
              fail_disk(file, error);
    unlink(fresh);
    return ok;
}

static bool hold(HardlinkStore *hardlinks, const UploadUnit *unit, const UploadFile *member,
                 GError **error)
{
    g_autofree char *fresh = place_of(hardlinks, unit->path, "fresh");
    g_autofree char *file = held_file(hardlinks, unit->path, member->path);
    unlink(fresh);
    if (link(member->file, fresh) != 0) {
        if (errno == ENOENT)
            return true;
        if (symlink(member->file, fresh) != 0)
            return fail_disk(fresh, error);
    }
    return install(fresh, file, error);
}

static void drop_departed(HardlinkStore *hardlinks, const UploadUnit *local)
{
    g_autoptr(UploadUnit) held = hardlinks_list(hardlinks, local->kind, local->path, NULL);
    for (guint i = 0; held && i < held->files->len; i++) {
        const char *path = unit_file(held, i)->path;
        g_autofree char *own = g_build_filename(hardlinks->source, path, NULL);
        g_autofree char *file = held_file(hardlinks, local->path, path);
        struct stat status;
        if (lstat(own, &status) != 0 || S_ISDIR(status.st_mode))
            unlink(file);
    }
}

static char *read_unfinished(const HardlinkStore *hardlinks, const char *unit)
{
    g_autofree char *file = place_of(hardlinks, unit, UNFINISHED);
    char *path = NULL;
    g_file_get_contents(file, &path, NULL, NULL);
    return path;
}

/* On a full disk it may stay empty or absent, which must not stop the uploads. */
static void note_unfinished(const HardlinkStore *hardlinks, const UploadUnit *local)
{
    g_autofree char *file = place_of(hardlinks, local->path, UNFINISHED);
    g_autofree char *noted = read_unfinished(hardlinks, local->path);
    if (g_strcmp0(noted, local->unfinished) != 0)
        g_file_set_contents_full(file, local->unfinished, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL);
}

static void note_finished(const HardlinkStore *hardlinks, const UploadUnit *local, bool is_sure)
{
    g_autofree char *file = place_of(hardlinks, local->path, UNFINISHED);
    g_autofree char *noted = read_unfinished(hardlinks, local->path);
    if (noted && (is_sure || (*noted && !path_is_within(noted, local->path))))
        unlink(file);
}

bool hardlinks_add(HardlinkStore *hardlinks, const UploadUnit *local, bool is_leaving,
                   GError **error)
{
    if (!write_label(hardlinks, local, error))
        return false;
    note_folder(hardlinks, local);
    if (local->unfinished)
        note_unfinished(hardlinks, local);
    bool has_gained = false;
    for (guint i = 0; i < local->files->len; i++) {
        const UploadFile *member = unit_file(local, i);
        if (hardlinks_has(hardlinks, local->path, member->path, &member->status) ||
            access(member->file, F_OK) != 0)
            continue;
        if (!has_gained)
            drop_departed(hardlinks, local);
        has_gained = true;
        int ticket = local_relink_begin(member->file);
        bool is_held = hold(hardlinks, local, member, error);
        local_relink_end(ticket);
        if (!is_held)
            return false;
    }
    if (!local->unfinished)
        note_finished(hardlinks, local, has_gained || !is_leaving);
    return true;
}

static bool copy_open(int from, int to)
{
    struct stat status;
    ssize_t count;
    while ((count = sendfile(to, from, NULL, COPIED_PIECE)) > 0)
        continue;
    return count == 0 && fstat(from, &status) == 0 && fchmod(to, status.st_mode & 0777) == 0 &&
           futimens(to, (struct timespec[]){status.st_atim, status.st_mtim}) == 0 && fsync(to) == 0;
}

bool hardlinks_secure(HardlinkStore *hardlinks, const char *unit, const char *path, GError **error)
{
    g_autofree char *file = held_file(hardlinks, unit, path);
    g_autofree char *fresh = place_of(hardlinks, unit, "fresh");
    if (!g_file_test(file, G_FILE_TEST_IS_SYMLINK))
        return true;
    unlink(fresh);
    int from = open(file, O_RDONLY | O_CLOEXEC);
    if (from < 0)
        return fail_disk(file, error);
    int to = open(fresh, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool ok = (to >= 0 && copy_open(from, to)) || fail_disk(fresh, error);
    close(from);
    if (to >= 0)
        close(to);
    if (!ok)
        unlink(fresh);
    return ok && install(fresh, file, error);
}

UploadUnit *hardlinks_list(HardlinkStore *hardlinks, UnitKind kind, const char *path,
                           GError **error)
{
    g_autofree char *files = place_of(hardlinks, path, "files");
    if (access(files, F_OK) != 0) {
        fail_disk(files, error);
        return NULL;
    }
    g_autoptr(Dir) dir = local_open(files, error);
    g_autoptr(Listing) listing = dir ? dir_list(dir, error) : NULL;
    if (!listing)
        return NULL;
    const Entry *entry = listing_find(listing, path_base_name(path));
    if (!entry)
        return fail_null(error, CKPT_ERROR_STALE, "%s: is not held", path);
    UploadUnit *held = unit_new(kind, path, dir, entry, hardlinks->source, NULL, error);
    if (held && !held->unfinished)
        held->unfinished = read_unfinished(hardlinks, path);
    return held;
}

/* Takes `file` away in one step, for hardlinks_empty_trash() to delete. */
static bool move_to_trash(HardlinkStore *hardlinks, const char *file, GError **error)
{
    g_autofree char *random = g_uuid_string_random();
    g_autofree char *trash = g_strconcat(hardlinks->root, "/" TRASH, random, NULL);
    if (g_mkdir_with_parents(hardlinks->root, 0700) != 0 || rename(file, trash) != 0)
        return fail_disk(file, error);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&hardlinks->lock);
    g_queue_push_tail(&hardlinks->trash, g_steal_pointer(&trash));
    return true;
}

void hardlinks_drop(HardlinkStore *hardlinks, const char *unit, const char *path)
{
    g_autofree char *file = held_file(hardlinks, unit, path);
    move_to_trash(hardlinks, file, NULL);
}

/* On a full disk even a rename may fail. The label then goes first, as a part is not the whole. */
void hardlinks_release(HardlinkStore *hardlinks, const char *path)
{
    g_autofree char *label = place_of(hardlinks, path, LABEL);
    g_autofree char *place = place_of(hardlinks, path, NULL);
    unlink(label);
    if (!move_to_trash(hardlinks, place, NULL))
        remove_all(place);
}

bool hardlinks_discard(HardlinkStore *hardlinks, const char *path, GError **error)
{
    g_autofree char *file = g_build_filename(hardlinks->source, path, NULL);
    return move_to_trash(hardlinks, file, error);
}

static char *take_trash(HardlinkStore *hardlinks)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&hardlinks->lock);
    return g_queue_pop_head(&hardlinks->trash);
}

void hardlinks_empty_trash(HardlinkStore *hardlinks)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&hardlinks->emptying);
    for (char *file; (file = take_trash(hardlinks)); g_free(file))
        remove_all(file);
}

char *hardlinks_set_aside(HardlinkStore *hardlinks, const char *path, bool is_held, GError **error)
{
    g_autofree char *file = is_held ? held_file(hardlinks, path, path)
                                    : g_build_filename(hardlinks->source, path, NULL);
    g_autofree char *above = g_path_get_dirname(hardlinks->root);
    g_autofree char *aside = g_build_filename(above, SET_ASIDE, path, NULL);
    g_autofree char *folder = g_path_get_dirname(aside);
    move_to_trash(hardlinks, aside, NULL);
    if (g_mkdir_with_parents(folder, 0700) != 0 || rename(file, aside) != 0) {
        fail_disk(aside, error);
        return NULL;
    }
    return g_steal_pointer(&aside);
}
