#include "tree/node.h"

#include "base/path.h"
#include "base/text.h"
#include "store/local/dir.h"

#include <errno.h>
#include <limits.h>

void *node_new(size_t struct_size, const char *name, EntryKind kind, int64_t mtime)
{
    Node *node = g_malloc0(struct_size);
    node->name = g_strdup(name);
    node->kind = kind;
    node_set_access(node, access_default(kind));
    node->mtime = mtime;
    node->fan_in = 1;
    return node;
}

Node *node_new_link(const char *name, const char *target, int64_t mtime)
{
    Node *node = node_new(sizeof *node, name, ENTRY_LINK, mtime);
    node->target = g_strdup(target);
    node->size = strlen(target);
    return node;
}

Node *node_new_deferred_link(const char *name, int64_t mtime)
{
    Node *link = node_new_link(name, DEFERRED_TARGET, mtime);
    link->size = NAME_MAX; /* Some archivers read no more of a link than its size. */
    link->is_virtual = link->is_volatile = true;
    return link;
}

Node *node_new_file(const char *name, Blob *blob, int64_t mtime)
{
    if (!blob)
        return NULL;
    Node *node = node_new(sizeof *node, name, ENTRY_FILE, mtime);
    node->blob = blob;
    node->size = blob->size;
    return node;
}

Node *node_new_unresolved(const char *name, EntryKind kind)
{
    Node *node = node_new(sizeof *node, name, kind, 0);
    node->needs_lookup = true;
    return node;
}

Node *node_new_local(const char *path, const struct stat *status)
{
    Entry entry;
    local_describe(status, &entry);
    Node *node = node_new(sizeof *node, path_base_name(path), entry.kind, entry.mtime);
    node_set_access(node, access_of_entry(&entry));
    if (entry.kind != ENTRY_FILE)
        return node;
    node->size = entry.size;
    node->local_path = g_strdup(path);
    node->local_device = status->st_dev;
    node->local_inode = status->st_ino;
    return node;
}

/* The listing may be a moment old, and a local file is shown as it is now. */
static Node *local_file(const Dir *dir, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(dir->name, name, NULL);
    struct stat status;
    int failure = stat(path, &status) != 0 ? errno : S_ISREG(status.st_mode) ? 0 : ESTALE;
    if (failure) {
        error_set_errno(error, failure, path);
        return NULL;
    }
    return node_new_local(path, &status);
}

static bool holds_only_weights(const char *name)
{
    static Pattern weights = {.source = "\\.safetensors$|^(?:diffusion_)?pytorch_model.*\\.bin$"};
    return pattern_matches(&weights, name);
}

Node *node_of_entry(Dir *dir, const Entry *entry, GError **error)
{
    if (entry->link)
        return node_new_link(entry->name, entry->link, entry->mtime);
    if (entry->kind == ENTRY_FILE && dir->local)
        return local_file(dir, entry->name, error);
    Node *node = entry->kind == ENTRY_DIR
                     ? node_new(sizeof *node, entry->name, ENTRY_DIR, entry->mtime)
                     : node_new_file(entry->name, dir_open_blob(dir, entry, error), entry->mtime);
    if (node)
        node_set_access(node, access_of_entry(entry));
    if (node && node->blob && file_is_state(entry->name))
        node->save = saves_dir_save_of(entry);
    if (node && node->blob)
        node->weights_only = holds_only_weights(entry->name);
    return node;
}

Access node_access(const Node *node)
{
    return (Access){node->uid, node->gid, node->mode};
}

void node_set_access(Node *node, Access access)
{
    node->uid = access.uid;
    node->gid = access.gid;
    node->mode = access.mode;
}

Node *node_limit(Node *node, Access readers)
{
    if (node && node->kind != ENTRY_LINK)
        node_set_access(node, access_limit(node_access(node), node->kind, readers));
    return node;
}

void node_free(Node *node)
{
    if (!node)
        return;
    if (node->ops && node->ops->destroy)
        node->ops->destroy(node);
    g_free(node->name);
    g_free(node->target);
    g_free(node->local_path);
    blob_unref(node->blob);
    g_free(node);
}
