#include "fuse/inodes.h"

#include "base/text.h"
#include "base/time.h"
#include "store/local/dir.h"
#include "store/local/own_changes.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

/* Tools size their reads by st_blksize. */
#define BLOCK_SIZE (128 << 10)

typedef struct {
    char *path;
    char *identity;  /* With the path, the table's key. */
    uint64_t number; /* For stat(). */
    uint64_t lookups;
    unsigned opens;   /* For reading alone. */
    Entry attributes; /* Its kind, mode, size and time. */
    char *target;
    bool is_volatile;
    bool was_opened;
    bool has_old_pages; /* The kernel may hold those of another version. */
    bool is_unlinked;   /* It was removed, and is no longer in the table. */
    /* A local file. */
    char *local_path;
    uint64_t local_inode;
    int fd;          /* Shared by the readers, while there are any. */
    GSList *writers; /* Their descriptors. */
    char *opened_version;
} Inode;

struct Inodes {
    const LocalLayer *writer;
    int64_t born;    /* Stands in for a time that the store does not have. */
    GMutex lock;     /* Guards the table and its inodes. Never held while a disk is asked. */
    GTree *table;    /* By path, so that what lies below a folder is one range of it. */
    GHashTable *all; /* Owns the inodes. */
    Inode root;
};

static int compare(const void *a, const void *b)
{
    const Inode *one = a, *other = b;
    int order = strcmp(one->path, other->path);
    return order ? order : strcmp(one->identity, other->identity);
}

static void inode_free(void *data)
{
    Inode *inode = data;
    g_free(inode->path);
    g_free(inode->identity);
    g_free(inode->target);
    g_free(inode->local_path);
    g_slist_free(inode->writers);
    g_free(inode->opened_version);
    g_free(inode);
}

Inodes *inodes_new(const LocalLayer *writer)
{
    Inodes *inodes = g_new0(Inodes, 1);
    inodes->writer = writer;
    inodes->born = g_get_real_time() * 1000;
    g_mutex_init(&inodes->lock);
    inodes->table = g_tree_new(compare);
    inodes->all = g_hash_table_new_full(NULL, NULL, inode_free, NULL);
    inodes->root = (Inode){.path = "",
                           .identity = "",
                           .number = FUSE_ROOT_ID,
                           .attributes = {.kind = ENTRY_DIR, .mode = 0755}};
    return inodes;
}

void inodes_free(Inodes *inodes)
{
    g_tree_destroy(inodes->table);
    g_hash_table_unref(inodes->all);
    g_mutex_clear(&inodes->lock);
    g_free(inodes);
}

/* An inode's number is its address. */
static Inode *find(Inodes *inodes, fuse_ino_t ino)
{
    return ino == FUSE_ROOT_ID ? &inodes->root : GSIZE_TO_POINTER(ino);
}

static char *identify(const Node *node)
{
    if (node->local_path)
        return g_strdup_printf("local %" PRIu64 " %" PRIu64, node->local_device, node->local_inode);
    if (node->blob)
        return text_digest(node->blob->id, strlen(node->blob->id));
    return node->target ? g_strconcat("link ", node->target, NULL) : g_strdup("");
}

static void fill_stat(const Inodes *inodes, const Inode *inode, struct stat *status)
{
    static const mode_t types[] = {
        [ENTRY_FILE] = S_IFREG, [ENTRY_DIR] = S_IFDIR, [ENTRY_LINK] = S_IFLNK};
    const Entry *entry = &inode->attributes;
    Access access = access_of_entry(entry);
    int64_t mtime = entry->mtime ? entry->mtime : inodes->born;
    struct timespec time = time_to_timespec(mtime);
    *status = (struct stat){.st_ino = inode->number,
                            .st_mode = types[entry->kind] | access.mode,
                            .st_nlink = 1,
                            .st_uid = access.uid,
                            .st_gid = access.gid,
                            .st_size = (off_t)entry->size,
                            .st_blksize = BLOCK_SIZE,
                            .st_blocks = (blkcnt_t)((entry->size + 511) / 512),
                            .st_atim = time,
                            .st_mtim = time,
                            .st_ctim = time};
}

static void show_own(const struct stat *own, struct stat *status)
{
    struct stat shown = *own;
    shown.st_ino = status->st_ino;
    shown.st_blksize = status->st_blksize;
    /* tar would take the uploader's hard links for a change of the file that it is reading. */
    int64_t changed = local_change_time(own);
    shown.st_ctim = time_to_timespec(changed);
    /* A folder has other sources' subfolders too, and a link's target may have been rewritten. */
    if (!S_ISREG(own->st_mode)) {
        shown.st_nlink = status->st_nlink;
        shown.st_size = status->st_size;
    }
    *status = shown;
}

static bool stat_own(const Inodes *inodes, const char *path, EntryKind kind, uint64_t local_inode,
                     struct stat *own)
{
    Entry entry;
    if (!inodes->writer || !local_layer_stat(inodes->writer, path, own))
        return false;
    local_describe(own, &entry);
    return entry.kind == kind && (kind != ENTRY_FILE || own->st_ino == local_inode);
}

/* Takes `identity`. The inode must not be in the table. */
static void set_identity(Inodes *inodes, Inode *inode, char *identity, const Node *node)
{
    g_free(inode->identity);
    inode->identity = identity;
    g_free(inode->local_path);
    inode->local_path = g_strdup(node->local_path);
    inode->local_inode = node->local_inode;
    /* Unlike the address, this number is the same after the kernel has forgotten the inode. */
    g_autofree char *key = g_strconcat(node->local_path ? "" : inode->path, "\n", identity, NULL);
    g_autofree char *digest = text_digest(key, strlen(key));
    inode->number = g_ascii_strtoull(digest + 17, NULL, 16);
    g_tree_insert(inodes->table, inode, inode);
}

void inodes_enter(Inodes *inodes, const char *path, const Node *node,
                  struct fuse_entry_param *entry)
{
    g_autofree char *identity = identify(node);
    g_mutex_lock(&inodes->lock);
    Inode *inode =
        g_tree_lookup(inodes->table, &(Inode){.path = (char *)path, .identity = identity});
    if (!inode) {
        inode = g_new0(Inode, 1);
        inode->path = g_strdup(path);
        inode->target = g_strdup(node->target);
        g_hash_table_add(inodes->all, inode);
        set_identity(inodes, inode, g_steal_pointer(&identity), node);
    }
    inode->lookups++;
    inode->is_volatile = node->is_volatile;
    inode->attributes = (Entry){.kind = node->kind, .size = node->size, .mtime = node->mtime};
    entry_set_access(&inode->attributes, node_access(node));
    entry->ino = GPOINTER_TO_SIZE(inode);
    fill_stat(inodes, inode, &entry->attr);
    g_mutex_unlock(&inodes->lock);
    struct stat own;
    if (stat_own(inodes, path, node->kind, node->local_inode, &own))
        show_own(&own, &entry->attr);
}

void inodes_forget(Inodes *inodes, fuse_ino_t ino, uint64_t lookups)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    Inode *inode = find(inodes, ino);
    inode->lookups -= lookups;
    if (inode->lookups > 0 || ino == FUSE_ROOT_ID)
        return;
    if (!inode->is_unlinked)
        g_tree_remove(inodes->table, inode);
    g_hash_table_remove(inodes->all, inode);
}

void inodes_set_top(Inodes *inodes, Entry top)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    inodes->root.attributes = top;
}

unsigned inodes_count(Inodes *inodes)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    return g_hash_table_size(inodes->all);
}

char *inodes_path(Inodes *inodes, fuse_ino_t ino, const char *name)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    const char *path = find(inodes, ino)->path;
    return g_strconcat(path, name && *path ? "/" : "", name, NULL);
}

char *inodes_target(Inodes *inodes, fuse_ino_t ino, bool *is_alias)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    *is_alias = find(inodes, ino)->is_volatile;
    return g_strdup(find(inodes, ino)->target);
}

static int dup_any(const Inode *inode)
{
    int fd = inode->writers                      ? GPOINTER_TO_INT(inode->writers->data)
             : inode->opens && inode->local_path ? inode->fd
                                                 : -1;
    return fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

int inodes_dup_unlinked(Inodes *inodes, fuse_ino_t ino)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    const Inode *inode = find(inodes, ino);
    return inode->is_unlinked ? dup_any(inode) : -1;
}

void inodes_stat(Inodes *inodes, fuse_ino_t ino, struct stat *status)
{
    g_mutex_lock(&inodes->lock);
    Inode *inode = find(inodes, ino);
    int fd = dup_any(inode);
    const Inode known = *inode;
    g_autofree char *path = g_strdup(inode->path), *local_path = g_strdup(inode->local_path);
    g_mutex_unlock(&inodes->lock);
    struct stat now;
    bool is_own = !known.is_unlinked &&
                  stat_own(inodes, path, known.attributes.kind, known.local_inode, &now);
    bool is_local =
        is_own || ((fd >= 0 ? fstat(fd, &now) == 0 : local_path && stat(local_path, &now) == 0) &&
                   now.st_ino == known.local_inode && S_ISREG(now.st_mode));
    if (fd >= 0)
        close(fd);

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    /* Kept, because the local copy may be evicted before the next lookup. */
    if (is_local && !S_ISLNK(now.st_mode)) {
        Access shown = access_of_entry(&inode->attributes);
        local_describe(&now, &inode->attributes);
        /* The lookup may have found it narrowed by a private folder. */
        if (!is_own)
            entry_set_access(&inode->attributes, shown);
        inode->attributes.size = S_ISREG(now.st_mode) ? inode->attributes.size : 0;
    }
    fill_stat(inodes, inode, status);
    if (is_own || (is_local && known.is_unlinked))
        show_own(&now, status);
}

/* Returns the descriptor, or -errno. */
static int open_local(const Node *node, char version[LOCAL_VERSION_SIZE])
{
    int fd = open(node->local_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return errno == ENOENT ? -ESTALE : -errno;
    struct stat status;
    if (fstat(fd, &status) != 0 || status.st_ino != node->local_inode) {
        close(fd);
        return -ESTALE;
    }
    local_version(&status, version);
    return fd;
}

int inodes_open(Inodes *inodes, fuse_ino_t ino, const Node *node, InodeOpen *opened)
{
    char version[LOCAL_VERSION_SIZE] = "";
    int spare = node->local_path ? open_local(node, version) : -1;
    if (node->local_path && spare < 0)
        return -spare;
    g_autofree char *identity = identify(node);

    g_mutex_lock(&inodes->lock);
    Inode *inode = find(inodes, ino);
    bool is_current = g_str_equal(inode->identity, identity);
    if (is_current && inode->opens++ == 0) {
        inode->fd = spare;
        spare = -1;
    }
    bool is_unchanged = !node->local_path || g_strcmp0(version, inode->opened_version) == 0;
    *opened = (InodeOpen){inode->fd, is_unchanged && !inode->has_old_pages, !inode->was_opened};
    inode->was_opened = true;
    if (is_current && !is_unchanged) {
        g_free(inode->opened_version);
        inode->opened_version = g_strdup(version);
    }
    g_mutex_unlock(&inodes->lock);
    if (spare >= 0)
        close(spare);
    return is_current ? 0 : ESTALE;
}

void inodes_follow_change(Inodes *inodes, fuse_ino_t ino, const Node *node)
{
    g_autofree char *identity = identify(node);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    Inode *inode = find(inodes, ino);
    Access was = access_of_entry(&inode->attributes), is = node_access(node);
    if (!node->blob || g_str_equal(inode->identity, identity) || inode->opens || inode->writers ||
        inode->attributes.size != node->size || was.uid != is.uid || was.gid != is.gid ||
        was.mode != is.mode)
        return;
    /* Later lookups get an inode of their own, as for any new version. */
    if (!inode->is_unlinked)
        g_tree_remove(inodes->table, inode);
    inode->is_unlinked = inode->has_old_pages = true;
    g_free(inode->identity);
    inode->identity = g_steal_pointer(&identity);
    g_clear_pointer(&inode->local_path, g_free);
    inode->attributes.mtime = node->mtime;
}

void inodes_close(Inodes *inodes, fuse_ino_t ino)
{
    g_mutex_lock(&inodes->lock);
    Inode *inode = find(inodes, ino);
    int fd = --inode->opens == 0 ? inode->fd : -1;
    g_mutex_unlock(&inodes->lock);
    if (fd >= 0)
        close(fd);
}

bool inodes_may_be_open(Inodes *inodes, fuse_ino_t ino)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    const Inode *inode = find(inodes, ino);
    return inode->opens || inode->writers || inode->attributes.kind == ENTRY_DIR;
}

bool inodes_adopt(Inodes *inodes, fuse_ino_t ino, const Node *node)
{
    g_autofree char *identity = identify(node);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    Inode *inode = find(inodes, ino);
    if (g_str_equal(inode->identity, identity))
        return true;
    if (inode->opens || inode->writers || inode->is_unlinked ||
        inode->attributes.kind != node->kind ||
        g_tree_lookup(inodes->table, &(Inode){.path = inode->path, .identity = identity}))
        return false;
    g_tree_remove(inodes->table, inode);
    set_identity(inodes, inode, g_steal_pointer(&identity), node);
    return true;
}

void inodes_add_writer(Inodes *inodes, fuse_ino_t ino, int fd)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    Inode *inode = find(inodes, ino);
    inode->writers = g_slist_prepend(inode->writers, GINT_TO_POINTER(fd));
    g_clear_pointer(&inode->opened_version, g_free);
}

void inodes_remove_writer(Inodes *inodes, fuse_ino_t ino, int fd)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    Inode *inode = find(inodes, ino);
    inode->writers = g_slist_remove(inode->writers, GINT_TO_POINTER(fd));
    g_clear_pointer(&inode->opened_version, g_free);
}

/* Takes out of the table the inodes whose paths are `start`, or only begin with it. */
static void take_range(Inodes *inodes, const char *start, bool is_exact, GPtrArray *taken)
{
    const Inode key = {.path = (char *)start, .identity = ""};
    for (GTreeNode *node; (node = g_tree_lower_bound(inodes->table, &key));) {
        Inode *inode = g_tree_node_key(node);
        if (is_exact ? !g_str_equal(inode->path, start) : !g_str_has_prefix(inode->path, start))
            break;
        g_tree_remove(inodes->table, inode);
        g_ptr_array_add(taken, inode);
    }
}

static GPtrArray *take_all(Inodes *inodes, const char *path)
{
    GPtrArray *taken = g_ptr_array_new();
    g_autofree char *below = g_strconcat(path, "/", NULL);
    take_range(inodes, path, true, taken);
    take_range(inodes, below, false, taken);
    return taken;
}

void inodes_move(Inodes *inodes, const char *from, const char *to)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    g_autoptr(GPtrArray) lost = take_all(inodes, to ? to : from);
    for (guint i = 0; i < lost->len; i++)
        ((Inode *)lost->pdata[i])->is_unlinked = true;
    g_autoptr(GPtrArray) moved = take_all(inodes, from);
    for (guint i = 0; i < moved->len; i++) {
        Inode *inode = moved->pdata[i];
        g_autofree char *old = inode->path;
        inode->path = g_strconcat(to, old + strlen(from), NULL);
        g_tree_insert(inodes->table, inode, inode);
    }
}
