/* One machine: its mount, and what a program on it can do. */
#include "simulation.h"

#define REFRESH 5

void node_mount(SimNode *node)
{
    bool is_observer = node == &world.observer;
    g_autoptr(GPtrArray) stores = g_ptr_array_new();
    g_autoptr(Dir) store = sim_store_open(node);
    node->options = (TreeOptions){.sources = g_ptr_array_new(),
                                  .cache.path = "/dev/null/cache",
                                  .refresh = is_observer ? 0 : REFRESH,
                                  .hide_views = true,
                                  .writable = !is_observer,
                                  .state_dir = node->state,
                                  .trainable = g_ptr_array_new()};
    if (!is_observer) {
        g_ptr_array_add(node->options.sources, node->folder);
        g_ptr_array_add(stores, NULL);
    }
    g_ptr_array_add(node->options.sources, store->name);
    g_ptr_array_add(stores, store);
    node->upload = (UploadOptions){store->name, world.packs ? UPLOAD_TAR : UPLOAD_FILES,
                                   .keep_local = KEEP_ALL};
    node->is_dying = false;
    node->fuse = 0;
    GError *error = NULL;
    Tree *tree = tree_open_stores(&node->options, stores, &error);
    if (tree && !is_observer)
        node->uploader = uploader_open(tree, &node->options, &node->upload, &error);
    g_assert_no_error(error);
    node->tree = tree;
    if (!is_observer)
        scan_path(node->uploader, "", NULL);
}

void node_stop(SimNode *node)
{
    if (!node->tree)
        return;
    node->is_dying = true;
    Tree *tree = g_steal_pointer(&node->tree);
    g_clear_pointer(&node->uploader, uploader_close);
    tree_close(tree);
    g_ptr_array_unref(node->options.sources);
    g_ptr_array_unref(node->options.trainable);
}

bool node_work(SimNode *node)
{
    bool was_busy = node->is_busy;
    node->is_busy = true;
    scan_changes(node->uploader);
    gint64 when = G_MAXINT64;
    g_mutex_lock(&node->uploader->queue.lock);
    bool has_worked = send_next(node->uploader, &when);
    g_mutex_unlock(&node->uploader->queue.lock);
    node->is_busy = was_busy;
    rules_check();
    return has_worked;
}

bool node_sync(SimNode *node)
{
    _Atomic uint64_t done = 0, total = 0;
    node->is_busy = true;
    g_auto(UploadReport) report =
        uploader_sync(node->uploader, &(SyncRequest){"", .done = &done, .total = &total});
    node->is_busy = false;
    tally.syncs++;
    for (guint i = 0; i < report.pending->len; i++) {
        const UploadEntry *entry = &g_array_index(report.pending, UploadEntry, i);
        tally.conflicts += error_is(entry->problem, CKPT_ERROR_UNSUPPORTED);
        trace("  sync of node %d leaves %s: %s", node->index, entry->path,
              entry->problem ? entry->problem->message : "waiting");
    }
    return report.pending->len == 0 && !node->is_dying;
}

int node_read(SimNode *node, const char *path)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Node) file = tree_lookup_content(node->tree, path, &error);
    /* So that saves go on, a system call may be told that a name is absent. A command is not. */
    if (node->uploader && error_is(error, CKPT_ERROR_ABSENT)) {
        g_clear_error(&error);
        file = tree_lookup(node->tree, path, &error);
    }
    if (!file)
        return error_is(error, CKPT_ERROR_ABSENT) ? 0 : -1;
    char *text = NULL;
    gsize size = 0;
    if (file->local_path)
        g_file_get_contents(file->local_path, &text, &size, NULL);
    g_autoptr(GBytes) bytes =
        file->local_path ? g_bytes_new_take(text, size) : blob_read_all(file->blob, G_MAXINT, NULL);
    if (!bytes)
        return -1;
    const char *data = g_bytes_get_data(bytes, &size);
    const char *tag = size ? memmem(data, size, "\"save\":\"", 8) : NULL;
    return tag && data[size - 1] == '\n' ? (int)g_ascii_strtoll(tag + 8, NULL, 10) : 0;
}
