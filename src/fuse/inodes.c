#include "fuse/inodes.h"

#include "base/text.h"
#include "store/local.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#define NANO 1000000000
/* Tools size their reads by st_blksize. */
#define BLOCK_SIZE (128 << 10)

typedef struct {
    char *path;
    char *identity; /* With the path, the table's key. */
    uint64_t lookups;
    Entry attributes; /* Its kind, mode, size and time. */
    char *target;
    /* A local file. */
    char *local_path;
    uint64_t local_inode;
    int fd;
    unsigned opens;
    char *opened_version;
} Inode;

struct Inodes {
    int64_t born; /* Stands in for a time that the store does not have. */
    uid_t uid;
    gid_t gid;
    GMutex lock; /* Guards the table and its inodes. Never held while a disk is asked. */
    GHashTable *table;
    Inode root;
};

static guint inode_hash(const void *data)
{
    const Inode *inode = data;
    return g_str_hash(inode->path) * 31 + g_str_hash(inode->identity);
}

static gboolean inode_equal(const void *a, const void *b)
{
    const Inode *one = a, *other = b;
    return g_str_equal(one->path, other->path) && g_str_equal(one->identity, other->identity);
}

static void inode_free(void *data)
{
    Inode *inode = data;
    g_free(inode->path);
    g_free(inode->identity);
    g_free(inode->target);
    g_free(inode->local_path);
    g_free(inode->opened_version);
    g_free(inode);
}

Inodes *inodes_new(void)
{
    Inodes *inodes = g_new0(Inodes, 1);
    inodes->born = g_get_real_time() * 1000;
    inodes->uid = getuid();
    inodes->gid = getgid();
    g_mutex_init(&inodes->lock);
    inodes->table = g_hash_table_new_full(inode_hash, inode_equal, inode_free, NULL);
    inodes->root =
        (Inode){.path = "", .identity = "", .attributes = {.kind = ENTRY_DIR, .mode = 0755}};
    return inodes;
}

void inodes_free(Inodes *inodes)
{
    g_hash_table_unref(inodes->table);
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
        return g_strdup_printf("local %" PRIu64 " %s", node->local_inode, node->local_path);
    if (node->blob)
        return text_digest(node->blob->id, strlen(node->blob->id));
    return node->target ? g_strconcat("link ", node->target, NULL) : g_strdup("");
}

static void fill_stat(const Inodes *inodes, const Inode *inode, struct stat *status)
{
    static const mode_t types[] = {
        [ENTRY_FILE] = S_IFREG, [ENTRY_DIR] = S_IFDIR, [ENTRY_LINK] = S_IFLNK};
    const Entry *entry = &inode->attributes;
    int64_t mtime = entry->mtime ? entry->mtime : inodes->born;
    int64_t seconds = mtime / NANO - (mtime % NANO < 0);
    struct timespec time = {seconds, mtime - seconds * NANO};
    /* Unlike the address, this number is the same after the kernel has forgotten the inode. */
    g_autofree char *key = g_strconcat(inode->path, "\n", inode->identity, NULL);
    g_autofree char *digest = text_digest(key, strlen(key));
    *status = (struct stat){.st_ino = g_ascii_strtoull(digest + 17, NULL, 16),
                            .st_mode = types[entry->kind] | entry->mode,
                            .st_nlink = 1,
                            .st_uid = inodes->uid,
                            .st_gid = inodes->gid,
                            .st_size = (off_t)entry->size,
                            .st_blksize = BLOCK_SIZE,
                            .st_blocks = (blkcnt_t)((entry->size + 511) / 512),
                            .st_atim = time,
                            .st_mtim = time,
                            .st_ctim = time};
}

void inodes_enter(Inodes *inodes, const char *path, const Node *node,
                  struct fuse_entry_param *entry)
{
    g_autofree char *identity = identify(node);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    Inode *inode =
        g_hash_table_lookup(inodes->table, &(Inode){.path = (char *)path, .identity = identity});
    if (!inode) {
        inode = g_new0(Inode, 1);
        inode->path = g_strdup(path);
        inode->identity = g_steal_pointer(&identity);
        inode->target = g_strdup(node->target);
        inode->local_path = g_strdup(node->local_path);
        inode->local_inode = node->local_inode;
        g_hash_table_add(inodes->table, inode);
    }
    inode->lookups++;
    inode->attributes =
        (Entry){.kind = node->kind, .mode = node->mode, .size = node->size, .mtime = node->mtime};
    entry->ino = GPOINTER_TO_SIZE(inode);
    fill_stat(inodes, inode, &entry->attr);
}

void inodes_forget(Inodes *inodes, fuse_ino_t ino, uint64_t lookups)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    Inode *inode = find(inodes, ino);
    inode->lookups -= lookups;
    if (inode->lookups == 0 && ino != FUSE_ROOT_ID)
        g_hash_table_remove(inodes->table, inode);
}

char *inodes_path(Inodes *inodes, fuse_ino_t ino, const char *name)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    const char *path = find(inodes, ino)->path;
    return g_strconcat(path, name && *path ? "/" : "", name, NULL);
}

char *inodes_target(Inodes *inodes, fuse_ino_t ino)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    return g_strdup(find(inodes, ino)->target);
}

bool inodes_match(Inodes *inodes, fuse_ino_t ino, const Node *node)
{
    g_autofree char *identity = identify(node);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    return g_str_equal(find(inodes, ino)->identity, identity);
}

/* Takes a share of the descriptor, if there is one; else copies the path. */
static int share(Inodes *inodes, Inode *inode, char **path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    if (inode->opens == 0) {
        *path = g_strdup(inode->local_path);
        return -1;
    }
    inode->opens++;
    return inode->fd;
}

void inodes_stat(Inodes *inodes, fuse_ino_t ino, struct stat *status)
{
    Inode *inode = find(inodes, ino);
    g_autofree char *path = NULL;
    int fd = share(inodes, inode, &path);
    struct stat now;
    bool is_local = fd >= 0 ? fstat(fd, &now) == 0 : path && stat(path, &now) == 0;
    if (fd >= 0)
        inodes_close_local(inodes, ino);

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    if (is_local && now.st_ino == inode->local_inode && S_ISREG(now.st_mode))
        local_describe(&now, &inode->attributes);
    fill_stat(inodes, inode, status);
}

static int open_first(Inodes *inodes, Inode *inode, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return errno == ENOENT ? -ESTALE : -errno;
    struct stat status;
    if (fstat(fd, &status) != 0 || status.st_ino != inode->local_inode) {
        close(fd);
        return -ESTALE;
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    if (inode->opens++ == 0)
        inode->fd = fd;
    else
        close(fd);
    return inode->fd;
}

int inodes_open_local(Inodes *inodes, fuse_ino_t ino, bool *unchanged)
{
    Inode *inode = find(inodes, ino);
    g_autofree char *path = NULL;
    int fd = share(inodes, inode, &path);
    if (path)
        fd = open_first(inodes, inode, path);
    if (fd < 0)
        return fd;
    struct stat status = {0};
    char version[LOCAL_VERSION_SIZE];
    fstat(fd, &status);
    local_version(&status, version);

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&inodes->lock);
    *unchanged = g_strcmp0(version, inode->opened_version) == 0;
    g_free(inode->opened_version);
    inode->opened_version = g_strdup(version);
    return fd;
}

void inodes_close_local(Inodes *inodes, fuse_ino_t ino)
{
    g_mutex_lock(&inodes->lock);
    Inode *inode = find(inodes, ino);
    int fd = --inode->opens == 0 ? inode->fd : -1;
    g_mutex_unlock(&inodes->lock);
    if (fd >= 0)
        close(fd);
}
