#include "overlay/whiteouts.h"

#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define HEADER "ckptfs marks "
#define FORMAT "1"
#define LASTING (MARK_WRITTEN | MARK_WHITEOUT | MARK_SHOWN | MARK_ROTATED)

struct PathFlags {
    char *file;
    GMutex lock;  /* Guards the fields below. */
    GTree *table; /* Path -> marks. What lies below a folder is one stretch of it. */
    guint64 generation, lifts;
    int fd; /* For appending; negative while the file lags behind the table. */
};

static int compare_paths(const void *a, const void *b, G_GNUC_UNUSED void *unused)
{
    return strcmp(a, b);
}

static unsigned get(const PathFlags *marks, const char *path)
{
    return GPOINTER_TO_UINT(g_tree_lookup(marks->table, path));
}

static void put(PathFlags *marks, const char *path, unsigned value)
{
    if (value)
        g_tree_insert(marks->table, g_strdup(path), GUINT_TO_POINTER(value));
    else
        g_tree_remove(marks->table, path);
}

static gboolean print_line(void *path, void *value, void *text)
{
    g_string_append_printf(text, "%u ", GPOINTER_TO_UINT(value) & LASTING);
    g_string_append_uri_escaped(text, path, "/=@+", FALSE);
    g_string_append_c(text, '\n');
    return FALSE;
}

static bool rewrite(PathFlags *marks, GError **error)
{
    g_autoptr(GString) text = g_string_new(HEADER FORMAT "\n");
    g_tree_foreach(marks->table, print_line, text);
    g_autoptr(GError) failure = NULL;
    if (!g_file_set_contents_full(marks->file, text->str, (gssize)text->len,
                                  G_FILE_SET_CONTENTS_CONSISTENT, 0600, &failure))
        return fail(error, CKPT_ERROR_IO, "%s; make room there, or choose another --state-dir",
                    failure->message);
    marks->fd = open(marks->file, O_WRONLY | O_APPEND | O_CLOEXEC);
    return true;
}

static bool store(PathFlags *marks, const char *path, unsigned value, GError **error)
{
    g_autoptr(GString) line = g_string_new(NULL);
    print_line((void *)path, GUINT_TO_POINTER(value), line);
    if (marks->fd >= 0 && write(marks->fd, line->str, line->len) == (ssize_t)line->len)
        return true;
    if (marks->fd >= 0)
        close(marks->fd);
    marks->fd = -1;
    return rewrite(marks, error);
}

static bool parse(PathFlags *marks, const char *text, GError **error)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    if (!*lines)
        return true;
    if (!g_str_equal(g_strchomp(*lines), HEADER FORMAT))
        return fail(error, CKPT_ERROR_USAGE, "%s: %s", marks->file,
                    g_str_has_prefix(*lines, HEADER)
                        ? "was written by a newer ckptfs; use that, or another --state-dir"
                        : "is damaged; remove it, and hidden names will show again");
    /* What follows the last newline was cut short by a crash. */
    for (char **line = lines + 1; *line && line[1]; line++) {
        char *rest;
        unsigned value = (unsigned)g_ascii_strtoull(g_strchomp(*line), &rest, 10) & LASTING;
        g_autofree char *path = *rest == ' ' ? g_uri_unescape_string(rest + 1, NULL) : NULL;
        if (path)
            put(marks, path, value);
        else
            log_warning("%s, line %td: is damaged; skipping it", marks->file, line - lines + 1);
    }
    return true;
}

static bool load(PathFlags *marks, GError **error)
{
    g_autofree char *text = NULL;
    g_autoptr(GError) failure = NULL;
    if (g_file_get_contents(marks->file, &text, NULL, &failure))
        return parse(marks, text, error);
    return g_error_matches(failure, G_FILE_ERROR, G_FILE_ERROR_NOENT) ||
           fail(error, CKPT_ERROR_USAGE, "%s; choose another --state-dir", failure->message);
}

PathFlags *path_flags_open(const char *file, bool (*is_local)(const char *path, void *data),
                           void *data, GError **error)
{
    PathFlags *marks = g_new0(PathFlags, 1);
    marks->file = g_strdup(file);
    g_mutex_init(&marks->lock);
    marks->table = g_tree_new_full(compare_paths, NULL, g_free, NULL);
    marks->fd = -1;
    if (!load(marks, error)) {
        path_flags_free(marks);
        return NULL;
    }
    g_autoptr(GPtrArray) written = path_flags_find(marks, "", MARK_WRITTEN);
    for (guint i = 0; i < written->len; i++)
        if (!is_local(written->pdata[i], data))
            put(marks, written->pdata[i], get(marks, written->pdata[i]) & ~MARK_WRITTEN);
    return marks;
}

void path_flags_free(PathFlags *marks)
{
    if (marks->fd >= 0)
        close(marks->fd);
    g_tree_destroy(marks->table);
    g_mutex_clear(&marks->lock);
    g_free(marks->file);
    g_free(marks);
}

unsigned path_flags_get(PathFlags *marks, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&marks->lock);
    return get(marks, path);
}

bool path_flags_hide(PathFlags *marks, const char *path)
{
    g_autofree char *above = g_strdup(path);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&marks->lock);
    for (char *end = above + strlen(above); end; end = strrchr(above, '/')) {
        *end = '\0';
        unsigned value = get(marks, above);
        if (value & (MARK_WHITEOUT | MARK_SHOWN))
            return value & MARK_WHITEOUT;
    }
    return false;
}

static char *start_of(const char *folder)
{
    return g_strconcat(folder, *folder ? "/" : "", NULL);
}

/* The first node below the folder if `node` is NULL, else the next. */
static GTreeNode *next_below(const PathFlags *marks, const char *start, GTreeNode *node)
{
    node = node ? g_tree_node_next(node) : g_tree_upper_bound(marks->table, start);
    return node && g_str_has_prefix(g_tree_node_key(node), start) ? node : NULL;
}

bool path_flags_any_below(PathFlags *marks, const char *folder)
{
    g_autofree char *start = start_of(folder);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&marks->lock);
    return next_below(marks, start, NULL) != NULL;
}

GHashTable *path_flags_children(PathFlags *marks, const char *folder)
{
    GHashTable *children = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autofree char *start = start_of(folder);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&marks->lock);
    for (GTreeNode *node = NULL; (node = next_below(marks, start, node));) {
        const char *rest = (const char *)g_tree_node_key(node) + strlen(start);
        unsigned value = GPOINTER_TO_UINT(g_tree_node_value(node));
        if (strchr(rest, '/'))
            value = value & MARK_SHOWN ? MARK_SHOWN_BELOW : 0;
        if (!value)
            continue;
        char *name = g_strndup(rest, strcspn(rest, "/"));
        value |= GPOINTER_TO_UINT(g_hash_table_lookup(children, name));
        g_hash_table_insert(children, name, GUINT_TO_POINTER(value));
    }
    return children;
}

GPtrArray *path_flags_find(PathFlags *marks, const char *path, Mark mark)
{
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *start = start_of(path);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&marks->lock);
    if (get(marks, path) & mark)
        g_ptr_array_add(paths, g_strdup(path));
    for (GTreeNode *node = NULL; (node = next_below(marks, start, node));)
        if (GPOINTER_TO_UINT(g_tree_node_value(node)) & mark)
            g_ptr_array_add(paths, g_strdup(g_tree_node_key(node)));
    return paths;
}

guint64 path_flags_generation(PathFlags *marks)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&marks->lock);
    return marks->generation;
}

guint64 path_flags_lifts(PathFlags *marks)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&marks->lock);
    return marks->lifts;
}

bool path_flags_change(PathFlags *marks, const char *path, unsigned added, unsigned removed,
                       GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&marks->lock);
    unsigned old = get(marks, path), value = (old & ~removed) | added;
    put(marks, path, value);
    if (!((old ^ value) & LASTING))
        return true;
    marks->generation++;
    marks->lifts += (old & ~value & MARK_WHITEOUT) || (value & ~old & MARK_SHOWN);
    return store(marks, path, value, error);
}

bool path_flags_clear_below(PathFlags *marks, const char *folder, unsigned removed, GError **error)
{
    g_autoptr(GPtrArray) paths = path_flags_find(marks, folder, removed);
    bool stored = true;
    for (guint i = 0; i < paths->len; i++)
        if (!g_str_equal(paths->pdata[i], folder))
            stored &= path_flags_change(marks, paths->pdata[i], 0, removed, stored ? error : NULL);
    return stored;
}
