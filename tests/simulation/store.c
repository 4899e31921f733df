/* A store that copies files aside as S3 does, or moves them as HDFS does. */
#include "simulation.h"

#include "base/path.h"
#include "base/text.h"
#include "store/remote_blob.h"

typedef struct {
    GBytes *bytes;
    char *version, *tag;
    int64_t mtime;
} Object;

typedef struct {
    Dir base;
    SimNode *node;
    char *path;
} StoreDir;

typedef struct {
    RemoteBlob base;
    SimNode *node;
    char *path, *version;
} StoreBlob;

static void object_free(void *data)
{
    g_autofree Object *object = data;
    g_bytes_unref(object->bytes);
    g_free(object->version);
    g_free(object->tag);
}

static int compare(const void *one, const void *other, G_GNUC_UNUSED void *unused)
{
    return strcmp(one, other);
}

void sim_store_reset(void)
{
    g_clear_pointer(&world.objects, g_tree_unref);
    world.objects = g_tree_new_full(compare, NULL, g_free, object_free);
}

bool sim_store_holds(int save, const char *file)
{
    g_autofree char *tag = g_strdup_printf("\"save\":\"%03d %s\"", save, file);
    for (GTreeNode *node = g_tree_node_first(world.objects); node; node = g_tree_node_next(node)) {
        gsize size;
        const void *bytes = g_bytes_get_data(((Object *)g_tree_node_value(node))->bytes, &size);
        if (size && memmem(bytes, size, tag, strlen(tag)))
            return true;
    }
    return false;
}

static bool answers(const SimNode *node, GError **error)
{
    return !(node->is_cut_off || node->is_dying) ||
           fail(error, CKPT_ERROR_IO, "the store is out of reach");
}

static void burn_fuse(SimNode *node)
{
    if (node->fuse && --node->fuse == 0) {
        trace("  node %d %s in a request", node->index,
              node->fuse_kills ? "dies" : "loses the store");
        *(node->fuse_kills ? &node->is_dying : &node->is_cut_off) = true;
    }
}

/* Other nodes may get in first. The node may fail before the write, or before it hears of it. */
static bool begin_write(SimNode *node, GError **error)
{
    while (answers(node, NULL) && g_rand_int_range(world.timing, 0, 4) == 0) {
        SimNode *other = &world.nodes[g_rand_int_range(world.timing, 0, world.node_count)];
        if (other->tree && !other->is_busy)
            node_work(other);
    }
    burn_fuse(node);
    return answers(node, error);
}

static bool end_write(SimNode *node, GError **error)
{
    virtual_time += G_TIME_SPAN_MILLISECOND;
    world.has_changed = true;
    burn_fuse(node);
    return answers(node, error);
}

static void add_object(const char *path, GBytes *bytes, const char *version, const char *tag,
                       int64_t mtime)
{
    Object object = {g_bytes_ref(bytes), g_strdup(version), g_strdup(tag), mtime};
    g_tree_replace(world.objects, g_strdup(path), g_memdup2(&object, sizeof object));
}

static Listing *list_names(const char *folder, const char *start)
{
    Listing *listing = listing_new();
    g_autofree char *above = g_strconcat(folder, *folder ? "/" : "", NULL);
    g_autofree char *first = g_strconcat(above, start, NULL);
    for (GTreeNode *node = g_tree_lower_bound(world.objects, first);
         node && g_str_has_prefix(g_tree_node_key(node), first); node = g_tree_node_next(node)) {
        const char *rest = (const char *)g_tree_node_key(node) + strlen(above);
        const Object *object = g_tree_node_value(node);
        g_autofree char *name = g_strndup(rest, strcspn(rest, "/"));
        Entry entry = {name, .size = g_bytes_get_size(object->bytes), .mtime = object->mtime,
                       .version = object->version};
        listing_add(listing, strchr(rest, '/') ? &(Entry){name, .kind = ENTRY_DIR} : &entry);
    }
    return listing_finish(listing);
}

static bool blob_stream(Blob *self, const Sink *sink, uint64_t len, uint64_t offset, GError **error)
{
    const StoreBlob *blob = (StoreBlob *)self;
    const Object *object = g_tree_lookup(world.objects, blob->path);
    if (!answers(blob->node, error))
        return false;
    if (!object || !g_str_equal(object->version, blob->version))
        return fail(error, CKPT_ERROR_STALE, "%s: has changed", self->name);
    sink->write(sink->data, (const char *)g_bytes_get_data(object->bytes, NULL) + offset, len);
    return true;
}

static void blob_destroy(Blob *self)
{
    g_free(((StoreBlob *)self)->path);
    g_free(((StoreBlob *)self)->version);
}

static Blob *dir_blob(Dir *self, const Entry *entry, G_GNUC_UNUSED GError **error)
{
    static const RemoteOps ops = {.stream = blob_stream, .destroy = blob_destroy};
    g_autofree char *id = g_strconcat(self->id, "/", entry->name, "#", entry->version, NULL);
    char *path = path_join(((StoreDir *)self)->path, entry->name);
    StoreBlob *blob = remote_new(sizeof *blob, &ops, entry->size, path, id);
    blob->node = ((StoreDir *)self)->node;
    blob->path = path;
    blob->version = g_strdup(entry->version);
    return &blob->base.base;
}

static Listing *dir_names(Dir *self, GError **error)
{
    const StoreDir *dir = (StoreDir *)self;
    if (!answers(dir->node, error))
        return NULL;
    for (int name = 0; name < MOST_NAMES && g_str_equal(dir->path, RUN); name++)
        dir->node->listed[world.shown[name]] = true;
    return list_names(dir->path, "");
}

static Dir *dir_child(Dir *self, const Entry *entry)
{
    StoreDir *child = dir_new_child(sizeof *child, self, entry->name);
    child->node = ((StoreDir *)self)->node;
    child->path = path_join(((StoreDir *)self)->path, entry->name);
    return &child->base;
}

static void dir_destroy(Dir *self)
{
    g_free(((StoreDir *)self)->path);
}

/* Each node's has an id of its own, so that what one has parsed does not serve another. */
Dir *sim_store_open(SimNode *node)
{
    static const DirOps ops = {
        .list = dir_names, .open_dir = dir_child, .open_blob = dir_blob, .destroy = dir_destroy};
    g_autofree char *id = g_strdup_printf("store of %d", node->index);
    StoreDir *dir = dir_new(sizeof *dir, &ops, "sim://store", id);
    dir->node = node;
    dir->path = g_strdup("");
    return &dir->base;
}

static SimNode *node_of(Target *target)
{
    return ((StoreDir *)target->top)->node;
}

static bool store_stat(Target *self, const char *path, ObjectInfo *info, GError **error)
{
    const Object *object = g_tree_lookup(world.objects, path);
    if (!answers(node_of(self), error))
        return false;
    if (object)
        *info = (ObjectInfo){g_strdup(object->version), g_bytes_get_size(object->bytes),
                             object->mtime, .owner_tag = g_strdup(object->tag)};
    return true;
}

static bool check_version(const Put *put, const char *version, GError **error)
{
    const Object *present = g_tree_lookup(world.objects, put->path);
    return g_strcmp0(present ? present->version : NULL, version) == 0 ||
           fail(error, CKPT_ERROR_STALE, "%s: was written by someone else", put->path);
}

static bool move_aside(SimNode *node, const Put *put, GError **error)
{
    if (!begin_write(node, error) || !check_version(put, put->replaces, error))
        return false;
    const Object *old = g_tree_lookup(world.objects, put->path);
    trace("  node %d moves %s to %s", node->index, put->path, put->keep_as);
    add_object(put->keep_as, old->bytes, old->version, old->tag, old->mtime);
    g_tree_remove(world.objects, put->path);
    return end_write(node, error);
}

static bool store_put(Target *self, const Put *put, ObjectInfo *info, GError **error)
{
    SimNode *node = node_of(self);
    bool moves = world.moves_files && put->keep_as;
    g_autoptr(GBytes) bytes = blob_read_all(put->content, G_MAXINT, error);
    if (!bytes || (moves && !move_aside(node, put, error)) || !begin_write(node, error) ||
        !check_version(put, moves ? NULL : put->replaces, error))
        return false;
    gsize size;
    const char *data = g_bytes_get_data(bytes, &size);
    g_autofree char *version = world.moves_files
                                   ? g_strdup_printf("%" G_GINT64_FORMAT, ++virtual_time)
                                   : text_digest(size ? data : "", size);
    trace("  node %d puts %s %.*s", node->index, put->path,
          g_str_has_suffix(put->path, ".json") && g_getenv("SHOW_RECORDS") ? (int)size : 0,
          size ? data : "");
    add_object(put->path, bytes, version, put->owner_tag, virtual_time * 1000);
    int64_t mtime = virtual_time * 1000;
    if (!end_write(node, error))
        return false;
    *put->sent += size;
    *info = (ObjectInfo){g_steal_pointer(&version), size, .mtime = mtime};
    return true;
}

static bool store_copy(Target *self, const char *from, const Put *to, GError **error)
{
    if (!begin_write(node_of(self), error))
        return false;
    const Object *object = g_tree_lookup(world.objects, from);
    if (!object)
        return fail(error, CKPT_ERROR_STALE, "%s: is gone", from);
    trace("  node %d copies %s to %s", node_of(self)->index, from, to->path);
    g_autofree char *version = g_strconcat(object->version, "-copy", NULL);
    add_object(to->path, object->bytes, version, object->tag, virtual_time * 1000);
    return end_write(node_of(self), error);
}

static bool store_remove(Target *self, const char *path, GError **error)
{
    if (!begin_write(node_of(self), error))
        return false;
    g_tree_remove(world.objects, path);
    return end_write(node_of(self), error);
}

static Listing *store_names(Target *self, const char *folder, const char *start, GError **error)
{
    return answers(node_of(self), error) ? list_names(folder, start) : NULL;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
Target *__wrap_store_open_target(Dir *top, GError **error);
Target *__wrap_store_open_target(Dir *top, G_GNUC_UNUSED GError **error)
{
    static const TargetOps copying = {.stat = store_stat,
                                      .put = store_put,
                                      .list = store_names,
                                      .copy = store_copy,
                                      .remove = store_remove};
    static const TargetOps moving = {
        .stat = store_stat, .put = store_put, .list = store_names, .remove = store_remove};
    return target_new(sizeof(Target), world.moves_files ? &moving : &copying, top, 0.5);
}
/* NOLINTEND(bugprone-reserved-identifier) */
