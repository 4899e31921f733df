#include "tree/walkers.h"

#include "base/parallel.h"
#include "base/path.h"
#include "tree/node.h"

#define MAX_WALKERS 32
/* A load lists a few folders, and a walk goes on. */
#define FOLDERS_BEFORE_WALK 5
#define MAX_PAUSE (5 * G_TIME_SPAN_SECOND)
/* At every so many runs, twice as many are listed ahead. */
#define RUNS_AHEAD 16

typedef struct {
    pid_t thread;
    char *root, *last;
    unsigned folders;
    gint64 seen;
    unsigned runs;
} Walker;

struct Walkers {
    WalkList list;
    void *data;
    GThreadPool *pool;
    _Atomic bool is_ending;
    GMutex lock; /* Guards `all`. */
    Walker all[MAX_WALKERS];
};

typedef struct {
    Walkers *walkers;
    char *root, *run, *view;
    GPtrArray *paths;
} Ahead;

static bool list_one(size_t index, void *data, G_GNUC_UNUSED GError **error)
{
    const Ahead *ahead = data;
    const Walkers *walkers = ahead->walkers;
    if (!walkers->is_ending) {
        g_autoptr(GPtrArray) nodes =
            walkers->list(ahead->paths->pdata[index], ahead->root, walkers->data);
    }
    return true;
}

static void list_runs_ahead(void *task, void *data)
{
    const Walkers *walkers = data;
    g_autofree Ahead *ahead = task;
    g_autofree char *root = ahead->root, *run = ahead->run, *view = ahead->view;
    g_autofree char *parent = path_parent(run);
    g_autoptr(GPtrArray) nodes =
        walkers->is_ending ? NULL : walkers->list(parent, root, walkers->data);
    g_autoptr(GPtrArray) paths = ahead->paths = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; nodes && i < nodes->len && paths->len < 2 * RUNS_AHEAD; i++) {
        const Node *node = nodes->pdata[i];
        if (node->kind == ENTRY_DIR && !node->is_virtual &&
            strcmp(node->name, path_base_name(run)) > 0)
            g_ptr_array_add(paths,
                            g_build_path("/", parent, node->name, *view ? view : NULL, NULL));
    }
    parallel_for_dedicated(paths->len, RUNS_AHEAD, list_one, ahead, NULL);
}

Walkers *walkers_new(WalkList list, void *data)
{
    Walkers *walkers = g_new0(Walkers, 1);
    walkers->list = list;
    walkers->data = data;
    walkers->pool = g_thread_pool_new(list_runs_ahead, walkers, 2, FALSE, NULL);
    g_mutex_init(&walkers->lock);
    return walkers;
}

void walkers_free(Walkers *walkers)
{
    walkers->is_ending = true;
    g_thread_pool_free(walkers->pool, FALSE, TRUE);
    for (int i = 0; i < MAX_WALKERS; i++) {
        g_free(walkers->all[i].root);
        g_free(walkers->all[i].last);
    }
    g_mutex_clear(&walkers->lock);
    g_free(walkers);
}

/* The thread's own, or else the one that has been idle longest. */
static Walker *find(Walkers *walkers, pid_t thread)
{
    Walker *oldest = walkers->all;
    for (Walker *each = walkers->all; each < walkers->all + MAX_WALKERS; each++) {
        if (each->root && each->thread == thread)
            return each;
        oldest = each->seen < oldest->seen ? each : oldest;
    }
    return oldest;
}

/* The root once the walker has gone on to `path`: `du *` walks siblings. NULL if it has left. */
static char *root_with(const Walker *walker, const char *path)
{
    if (path_within(path, walker->root))
        return g_strdup(walker->root);
    g_autofree char *parent = path_parent(path), *above = path_parent(walker->root);
    return *path && g_str_equal(parent, above) ? g_steal_pointer(&parent) : NULL;
}

char *walkers_note(Walkers *walkers, pid_t thread, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&walkers->lock);
    Walker *walker = find(walkers, thread);
    gint64 now = g_get_monotonic_time();
    bool goes_on = walker->root && walker->thread == thread && now - walker->seen < MAX_PAUSE;
    char *root = goes_on ? root_with(walker, path) : NULL;
    /* Whoever lists the root again is watching it, or starts anew. */
    bool is_repeat = root && g_str_equal(path, walker->last);
    unsigned folders = is_repeat                          ? walker->folders
                       : root && !g_str_equal(path, root) ? walker->folders + 1
                                                          : 1;
    unsigned runs = folders > 1 ? walker->runs : 0;
    g_free(walker->root);
    g_free(walker->last);
    *walker = (Walker){thread, root ? root : g_strdup(path), g_strdup(path), folders, now, runs};
    return folders > FOLDERS_BEFORE_WALK ? g_strdup(walker->root) : NULL;
}

void walkers_note_run(Walkers *walkers, pid_t thread, const char *run, const char *view)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&walkers->lock);
    Walker *walker = find(walkers, thread);
    const char *below =
        walker->root && walker->thread == thread ? path_within(run, walker->root) : NULL;
    if (!below || !*below)
        return;
    walker->runs += !*view;
    if (walker->runs % RUNS_AHEAD != 1 || g_thread_pool_unprocessed(walkers->pool) > RUNS_AHEAD)
        return;
    Ahead ahead = {walkers, g_strdup(walker->root), g_strdup(run), g_strdup(view), NULL};
    g_thread_pool_push(walkers->pool, g_memdup2(&ahead, sizeof ahead), NULL);
}
