#include "archive/member_tree.h"

#include <limits.h>

#define MAX_LINK_HOPS 16
#define MAX_DEPTH 64
#define MAX_FOLDERS 100000
/* Of the paths that no member spells out: folders above members, and targets of copied links. */
#define MAX_DERIVED_BYTES ((size_t)32 << 20)
/* For following all links. A step costs its path's length and the price; this is about a second. */
#define MAX_LINK_WORK ((size_t)512 << 20)
#define LINK_STEP_PRICE 96

struct MemberTree {
    Access owner;
    MemberList *list;
    GHashTable *members;  /* Clean path -> the Member that lies there in the end. */
    GHashTable *listings; /* Clean path of a folder -> Listing. */
    size_t derived_bytes;
};

typedef struct {
    int hops;    /* Left for this link. */
    size_t work; /* Done for all. */
} Walk;

/* Without "." and empty parts, so also without a leading slash. NULL if it has ".." or is absurd.
 */
static char *clean_path(const char *path)
{
    if (strlen(path) >= PATH_MAX)
        return NULL;
    g_auto(GStrv) parts = g_strsplit(path, "/", -1);
    g_autoptr(GString) clean = g_string_new(NULL);
    int depth = 0;
    for (char **part = parts; *part; part++) {
        if (!**part || g_str_equal(*part, "."))
            continue;
        if (g_str_equal(*part, "..") || ++depth > MAX_DEPTH)
            return NULL;
        g_string_append_printf(clean, "%s%s", clean->len ? "/" : "", *part);
    }
    return g_string_free(g_steal_pointer(&clean), FALSE);
}

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static char *parent_path(const char *path)
{
    const char *slash = strrchr(path, '/');
    return g_strndup(path, slash ? (size_t)(slash - path) : 0);
}

static char *join(const char *folder, const char *name)
{
    return *folder ? g_strconcat(folder, "/", name, NULL) : g_strdup(name);
}

/* Replays the archive: the last member of a name wins, and a hard link takes what is there then. */
static GHashTable *replay(const MemberList *list)
{
    GHashTable *members = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < list->members->len; i++) {
        Member *member = &g_array_index(list->members, Member, i);
        g_autofree char *path = clean_path(member->path);
        if (member->kind == MEMBER_HARDLINK) {
            g_autofree char *target = clean_path(member->target);
            member = target ? g_hash_table_lookup(members, target) : NULL;
        }
        if (path && *path && member)
            g_hash_table_replace(members, g_steal_pointer(&path), member);
    }
    return members;
}

static bool is_macos_litter(const char *path)
{
    return g_str_has_prefix(base_name(path), "._") || g_str_has_prefix(path, "__MACOSX");
}

/* The longest leading part that ends in "folder_name/" and holds every member, or "". */
static char *shared_prefix(GHashTable *members, const char *folder_name)
{
    g_autoptr(GString) shared = NULL;
    GHashTableIter iter;
    const char *path;
    const Member *member;
    g_hash_table_iter_init(&iter, members);
    while (g_hash_table_iter_next(&iter, (void **)&path, (void **)&member)) {
        if (member->kind == MEMBER_DIR || is_macos_litter(path))
            continue;
        g_autofree char *rooted = g_strconcat("/", path, NULL);
        if (!shared)
            shared = g_string_new(rooted);
        size_t len = 0;
        while (len < shared->len && shared->str[len] == rooted[len])
            len++;
        g_string_truncate(shared, len);
    }
    g_autofree char *ending = g_strconcat("/", folder_name, "/", NULL);
    const char *found = shared ? g_strrstr(shared->str, ending) : NULL;
    if (!found)
        return g_strdup("");
    return g_strndup(shared->str + 1, (size_t)(found - shared->str) + strlen(ending) - 1);
}

static Listing *ensure_folder(MemberTree *index, const char *path)
{
    Listing *listing = g_hash_table_lookup(index->listings, path);
    if (!listing) {
        listing = listing_new();
        index->derived_bytes += strlen(path);
        g_hash_table_insert(index->listings, g_strdup(path), listing);
    }
    return listing;
}

/* Makes the folders above `path`, and `path` too if it is one. */
static void make_folders(MemberTree *index, const char *path, const Member *member)
{
    char *folder = member->kind == MEMBER_DIR ? g_strdup(path) : parent_path(path);
    while (!g_hash_table_contains(index->listings, folder)) {
        ensure_folder(index, folder);
        char *parent = parent_path(folder);
        g_free(folder);
        folder = parent;
    }
    g_free(folder);
}

/* Follows `target` from `folder` as the kernel would. NULL if it leaves the archive or loops. */
static char *follow(const MemberTree *index, const char *folder, const char *target, Walk *walk)
{
    if (*target == '/' || !*target || strlen(target) >= PATH_MAX || --walk->hops < 0)
        return NULL;
    char *here = g_strdup(folder);
    g_auto(GStrv) parts = g_strsplit(target, "/", -1);
    for (char **part = parts; *part && here; part++) {
        walk->work += LINK_STEP_PRICE + strlen(here);
        if (!**part || g_str_equal(*part, "."))
            continue;
        g_autofree char *from = here;
        if (g_str_equal(*part, "..")) {
            here = *from ? parent_path(from) : NULL;
            continue;
        }
        here = join(from, *part);
        const Member *member = g_hash_table_lookup(index->members, here);
        if (member && member->kind == MEMBER_SYMLINK &&
            !g_hash_table_contains(index->listings, here)) {
            g_free(here);
            here = follow(index, from, member->target, walk);
        }
    }
    return here;
}

static void add_entry(MemberTree *index, const char *parent, Entry *entry)
{
    entry_set_access(entry,
                     (Access){index->owner.uid, index->owner.gid, access_of_entry(entry).mode});
    listing_add(g_hash_table_lookup(index->listings, parent), entry);
}

static void list_folder(MemberTree *index, const char *path)
{
    const Member *member = g_hash_table_lookup(index->members, path);
    Entry entry = {.name = base_name(path), .kind = ENTRY_DIR, .mtime = member ? member->mtime : 0};
    entry.mode = member && member->kind == MEMBER_DIR && member->mode ? member->mode | 0700 : 0;
    g_autofree char *parent = parent_path(path);
    add_entry(index, parent, &entry);
}

static void list_member(MemberTree *index, const char *path, const Member *member, Walk *walk)
{
    g_autofree char *parent = parent_path(path);
    Entry entry = {.name = base_name(path), .kind = ENTRY_LINK, .mtime = member->mtime};
    if (member->kind == MEMBER_SYMLINK) {
        walk->hops = MAX_LINK_HOPS;
        g_autofree char *target = follow(index, parent, member->target, walk);
        if (!target)
            return;
        entry.link = member->target;
        index->derived_bytes += strlen(entry.link);
        member = g_hash_table_lookup(index->members, target);
        if (g_hash_table_contains(index->listings, target)) {
            entry.kind = ENTRY_DIR;
            member = NULL;
        }
    }
    /* The version is the member's number: within one version of the archive, that is enough. */
    char version[24];
    if (member && member->kind == MEMBER_FILE) {
        g_snprintf(version, sizeof version, "%td",
                   member - &g_array_index(index->list->members, Member, 0));
        entry.kind = ENTRY_FILE;
        entry.version = version;
        entry.mode = member->mode;
        entry.size = member->size;
    }
    add_entry(index, parent, &entry);
}

static bool is_within_limits(const MemberTree *index)
{
    return g_hash_table_size(index->listings) <= MAX_FOLDERS &&
           index->derived_bytes <= MAX_DERIVED_BYTES;
}

static void place_members(MemberTree *index, const char *folder_name)
{
    g_autoptr(GHashTable) replayed = replay(index->list);
    g_autofree char *prefix = shared_prefix(replayed, folder_name);
    ensure_folder(index, "");
    GHashTableIter iter;
    char *path;
    Member *member;
    g_hash_table_iter_init(&iter, replayed);
    while (g_hash_table_iter_next(&iter, (void **)&path, (void **)&member) &&
           is_within_limits(index)) {
        if (!g_str_has_prefix(path, prefix))
            continue;
        g_hash_table_insert(index->members, g_strdup(path + strlen(prefix)), member);
        make_folders(index, path + strlen(prefix), member);
    }
}

MemberTree *member_tree_new(MemberList *list, const char *folder_name, const char *archive,
                            Access owner, GError **error)
{
    g_autoptr(MemberTree) index = g_atomic_rc_box_new0(MemberTree);
    index->list = list;
    index->owner = owner;
    index->members = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    index->listings =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)listing_unref);
    place_members(index, folder_name);

    GHashTableIter iter;
    char *path;
    void *value;
    Walk walk = {0};
    g_hash_table_iter_init(&iter, index->members);
    while (is_within_limits(index) && walk.work <= MAX_LINK_WORK &&
           g_hash_table_iter_next(&iter, (void **)&path, &value))
        if (!g_hash_table_contains(index->listings, path))
            list_member(index, path, value, &walk);
    if (!is_within_limits(index))
        return fail_null(error, CKPT_ERROR_LIMIT,
                         "%s: has more than %d folders, or %zu MiB of folders' names and links' "
                         "targets; read the archive file under its own name, or split it",
                         archive, MAX_FOLDERS, MAX_DERIVED_BYTES >> 20);
    if (walk.work > MAX_LINK_WORK)
        return fail_null(error, CKPT_ERROR_LIMIT,
                         "%s: following its links takes too many steps; pack it again with "
                         "tar --dereference",
                         archive);
    g_hash_table_iter_init(&iter, index->listings);
    while (g_hash_table_iter_next(&iter, (void **)&path, NULL))
        if (*path)
            list_folder(index, path);
    g_hash_table_iter_init(&iter, index->listings);
    while (g_hash_table_iter_next(&iter, NULL, &value))
        listing_finish(value);
    return g_steal_pointer(&index);
}

MemberTree *member_tree_ref(MemberTree *index)
{
    return g_atomic_rc_box_acquire(index);
}

static void index_clear(void *data)
{
    MemberTree *index = data;
    g_hash_table_unref(index->listings);
    g_hash_table_unref(index->members);
    member_list_free(index->list);
}

void member_tree_unref(MemberTree *index)
{
    g_atomic_rc_box_release_full(index, index_clear);
}

const MemberList *member_tree_scan(const MemberTree *index)
{
    return index->list;
}

size_t member_tree_cost(const MemberTree *index)
{
    return (size_t)index->list->members->len * 200 + index->list->name_bytes * 3 +
           index->derived_bytes + (size_t)g_hash_table_size(index->listings) * 1024 + 2048;
}

Listing *member_tree_list(const MemberTree *index, const char *path)
{
    return listing_ref(g_hash_table_lookup(index->listings, path));
}

char *member_tree_descend(const MemberTree *index, const char *path, const Entry *entry)
{
    Walk walk = {.hops = MAX_LINK_HOPS};
    return entry->link ? follow(index, path, entry->link, &walk) : join(path, entry->name);
}

const Member *member_tree_member(const MemberTree *index, const Entry *entry)
{
    return &g_array_index(index->list->members, Member, g_ascii_strtoull(entry->version, NULL, 10));
}
