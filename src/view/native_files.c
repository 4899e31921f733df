#include "view/native_files.h"

#include "base/path.h"

static Framework framework_of(const View *view)
{
    return view->place ? state_framework(view->place->state) : FRAMEWORK_TORCH;
}

void native_add(const View *view, GTree *files, const char *path, GPtrArray *parts)
{
    g_autofree char *name = path_join(view->name, path);
    g_autofree char *id = view_file_id(view, path);
    g_tree_insert(files, g_strdup(path), blob_concat(parts, name, id));
}

void native_add_whole(const View *view, GTree *files, const char *path, Blob *bytes)
{
    g_autoptr(GPtrArray) parts = blob_array_new();
    g_ptr_array_add(parts, bytes);
    native_add(view, files, path, parts);
}

static int compare_paths(const void *a, const void *b, G_GNUC_UNUSED void *data)
{
    return strcmp(a, b);
}

/* Borrowed, and never changed again. */
static GTree *get_files(View *view, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&view->lock);
    if (view->native_files)
        return view->native_files;
    g_autoptr(GTree) files =
        g_tree_new_full(compare_paths, NULL, g_free, (GDestroyNotify)blob_unref);
    if ((framework_of(view) == FRAMEWORK_JAX ? write_orbax : write_keras)(view, files, error))
        view->native_files = g_steal_pointer(&files);
    return view->native_files;
}

/* Adds the first name of a path. */
static void add_name(Listing *names, const char *path)
{
    size_t len = strcspn(path, "/");
    g_autofree char *name = g_strndup(path, len);
    listing_add(names, &(Entry){.name = name, .kind = path[len] ? ENTRY_DIR : ENTRY_FILE});
}

static void list_top(const View *view, Listing *names)
{
    const Value *stored = view->place ? state_files(view->place->state) : NULL;
    if (framework_of(view) == FRAMEWORK_JAX)
        add_name(names, ORBAX_FOLDER "/");
    for (size_t i = 0; i < value_count(stored); i++)
        add_name(names, value_key(stored, i)->text);
}

static bool is_keras_archive(const Checkpoint *checkpoint)
{
    const Entry *entry = checkpoint->layout ? checkpoint->layout->weights.entry : NULL;
    return (entry ? file_format_of(entry->name) : checkpoint->format) ==
           &file_formats[FORMAT_KERAS];
}

bool native_find_owner(const ViewSpec *spec, const char *path, View **owner, GError **error)
{
    *owner = NULL;
    g_autofree char *first = g_strndup(path, strcspn(path, "/"));
    /* Any other side file is served without planning the view. */
    if (!g_str_equal(first, ORBAX_FOLDER) && !g_str_equal(first, KERAS_WEIGHTS_FILE) &&
        !is_keras_archive(spec->checkpoints->pdata[spec->checkpoints->len - 1]))
        return true;
    g_autoptr(View) view = view_open(spec, error);
    if (!view)
        return false;
    g_autoptr(Listing) names = listing_new();
    list_top(view, names);
    if (listing_find(listing_finish(names), first))
        *owner = g_steal_pointer(&view);
    return true;
}

static GTreeNode *first_below(GTree *files, const char *folder)
{
    g_autofree char *prefix = g_strconcat(folder, "/", NULL);
    GTreeNode *node = g_tree_lower_bound(files, prefix);
    return node && g_str_has_prefix(g_tree_node_key(node), prefix) ? node : NULL;
}

bool native_list(View *view, const char *folder, Listing *names, GError **error)
{
    if (!*folder) {
        list_top(view, names);
        return true;
    }
    GTree *files = get_files(view, error);
    GTreeNode *node = files ? first_below(files, folder) : NULL;
    for (; node && path_is_within(g_tree_node_key(node), folder); node = g_tree_node_next(node))
        add_name(names, path_within(g_tree_node_key(node), folder));
    return files != NULL;
}

bool native_lookup(View *view, const char *path, Blob **file, GError **error)
{
    *file = NULL;
    /* So that `ls -l` of the view lays nothing out. */
    if (framework_of(view) == FRAMEWORK_JAX && g_str_equal(path, ORBAX_FOLDER))
        return true;
    GTree *files = get_files(view, error);
    if (!files)
        return false;
    Blob *found = g_tree_lookup(files, path);
    *file = found ? blob_ref(found) : NULL;
    return found || first_below(files, path) ||
           fail(error, CKPT_ERROR_ABSENT, "%s: has no %s", view->name, path);
}
