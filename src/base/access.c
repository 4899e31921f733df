#include "base/access.h"

#include "base/path.h"

#include <sys/stat.h>
#include <unistd.h>

#define ALL_READ (S_IRUSR | S_IRGRP | S_IROTH)

Access access_default(EntryKind kind)
{
    static Access daemon;
    static gsize is_known;
    if (g_once_init_enter(&is_known)) {
        daemon = (Access){geteuid(), getegid(), 0};
        g_once_init_leave(&is_known, 1);
    }
    return (Access){daemon.uid, daemon.gid,
                    kind == ENTRY_FILE  ? 0644
                    : kind == ENTRY_DIR ? 0755
                                        : 0777};
}

Access access_of_entry(const Entry *entry)
{
    if (entry->has_owner)
        return (Access){entry->uid, entry->gid, entry->mode};
    Access access = access_default(entry->kind);
    access.mode = entry->mode ? entry->mode : access.mode;
    return access;
}

void entry_set_access(Entry *entry, Access access)
{
    entry->has_owner = true;
    entry->uid = access.uid;
    entry->gid = access.gid;
    entry->mode = access.mode;
}

Access access_readers(Access access, EntryKind kind)
{
    access.mode &= ALL_READ & (kind == ENTRY_DIR ? access.mode << 2 : ALL_READ);
    return access;
}

Access access_searchers(Access folder)
{
    folder.mode = ALL_READ & folder.mode << 2;
    return folder;
}

Access entry_readers(const Entry *entry)
{
    return access_readers(access_of_entry(entry), entry->kind);
}

bool access_is_public(Access readers)
{
    return (readers.mode & ALL_READ) == ALL_READ;
}

/* Takes every right from the classes whose read bit is not in `kept`. */
static uint32_t keep_classes(uint32_t mode, uint32_t kept)
{
    kept &= ALL_READ;
    return mode & (kept | kept >> 1 | kept >> 2);
}

Access access_limit(Access access, EntryKind kind, Access readers)
{
    if (access_is_public(readers))
        return access;
    if (access_is_public(access_readers(access, kind)))
        return (Access){readers.uid, readers.gid, keep_classes(access.mode & 0755, readers.mode)};
    uint32_t kept = access.gid == readers.gid ? readers.mode : readers.mode & S_IRUSR;
    if (access.uid != readers.uid) {
        access.uid = access_default(kind).uid;
        kept |= S_IRUSR;
    }
    access.mode = keep_classes(access.mode, kept);
    return access;
}

Access access_within(Access access, EntryKind kind, Access readers)
{
    Access limited = access_limit(access, kind, readers);
    if (!access_is_public(access_readers(access, kind)))
        limited.uid = access.uid;
    return limited;
}

Access listing_limit_readers(const Listing *listing, const char *name, Access readers)
{
    for (const Entry *entry = listing->entries; entry < listing->entries + listing->count; entry++)
        if (entry->kind == ENTRY_FILE || g_strcmp0(entry->name, name) == 0)
            readers = access_limit(readers, ENTRY_FILE, entry_readers(entry));
    return readers;
}

Access access_within_path(Access access, EntryKind kind, const char *path, const char *reached)
{
    char real[PATH_MAX];
    if (!realpath(path, real))
        return access;
    for (char *slash; (slash = strrchr(real, '/')) && slash != real;) {
        *slash = '\0';
        struct stat above;
        if ((reached && path_is_within(reached, real)) || stat(real, &above) != 0)
            break;
        access = access_within(
            access, kind, access_searchers((Access){above.st_uid, above.st_gid, above.st_mode}));
    }
    return access;
}

bool access_permits(Access access, const User *user, int wanted)
{
    if (!user)
        return true;
    bool is_member = false;
    for (size_t i = 0; i < user->group_count; i++)
        is_member |= user->groups[i] == access.gid;
    int shift = user->uid == access.uid ? 6 : is_member ? 3 : 0;
    return ((int)access.mode >> shift & wanted) == wanted;
}
