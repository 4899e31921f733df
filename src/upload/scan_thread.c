/* Finds what is due to the store, since not every save comes through the mount. */
#include "upload/uploader_private.h"

#include "base/log.h"
#include "base/path.h"
#include "upload/ready.h"

/* A burst of changes is looked at as one. */
#define GATHERING (20 * G_TIME_SPAN_MILLISECOND)
/* inotify does not hear of other machines' writes, so all is walked now and then in any case. */
#define WALK_PAUSE (60 * G_TIME_SPAN_SECOND)
#define UNWATCHED_WALK_PAUSE G_TIME_SPAN_SECOND
#define PAUSE_PER_WORK 200
#define UNWATCHED_PAUSE_PER_WORK 20

typedef struct {
    Uploader *uploader;
    ScanResult *result;
    bool watches; /* Only the scan thread may. */
    bool trims;
    GHashTable *troubles;
} Scan;

static void add_trouble(Scan *scan, const char *path, GError *trouble)
{
    g_hash_table_insert(scan->troubles, g_strdup(path), trouble);
}

static void on_failed(const char *path, const GError *error, void *data)
{
    add_trouble(data, path,
                g_error_new(CKPT_ERROR, CKPT_ERROR_DENIED,
                            "%s; until that is put right, %s is not uploaded", error->message,
                            *path ? path : "the source"));
}

static void on_found(const UploadUnit *unit, void *data)
{
    Scan *scan = data;
    UploadQueue *queue = &scan->uploader->queue;
    if (unit->kind == UNIT_FOLDER && unit->stray)
        add_trouble(scan, unit->path,
                    g_error_new(CKPT_ERROR, CKPT_ERROR_DENIED, STRAY_LINK, unit->stray));
    if (scan->result && unit->kind != UNIT_FOLDER && unit->stray)
        scan->result->local_only++;
    if (!scan->result && unit->kind == UNIT_LOOSE && unit->files->len &&
        upload_is_open(queue->context, unit_file(unit, 0)))
        return;
    g_autoptr(GError) failure = NULL;
    uint64_t bytes;
    if (!queue_offer(queue, unit, &failure))
        on_failed(unit->path, failure, scan);
    else if (scan->result && unit->files->len && !queue_measure(queue, unit, &bytes))
        g_ptr_array_add(scan->result->uploaded, g_strdup(unit->path));
}

static void on_entered(const char *path, void *data)
{
    const Scan *scan = data;
    if (scan->watches)
        changes_watch(scan->uploader->changes, path);
}

static void on_passed(const char *path, bool is_run, void *data)
{
    const Scan *scan = data;
    Uploader *uploader = scan->uploader;
    g_auto(JournalEntry) entry = journal_get(uploader->context.journal, path);
    if (entry.kind) {
        journal_edit(uploader->context.journal, path)->kind = 0;
        journal_commit(uploader->context.journal, NULL);
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
    if (is_run)
        g_hash_table_add(uploader->runs, g_strdup(path));
    if (is_run && scan->trims)
        send_ask_trim(uploader, path);
}

/* A file that merely lies in the local folder may be private. */
static bool is_due(const char *path, void *data)
{
    const Scan *scan = data;
    Uploader *uploader = scan->uploader;
    g_auto(JournalEntry) entry = journal_get(uploader->context.journal, path);
    const char *name = path_base_name(path);
    g_autofree char *folder = path_parent(path);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
    if (entry.is_due || entry.version ||
        ((*name != '.' || file_role(name) == FILE_MARKER) &&
         g_hash_table_contains(uploader->runs, folder)))
        return true;
    if (scan->result)
        scan->result->local_only++;
    return false;
}

static void walk(Scan *scan, const char *path, bool is_shallow)
{
    Visitor visitor = {on_found, on_entered, on_passed, is_due, on_failed, scan, is_shallow};
    discover_walk(&scan->uploader->context.discovery, path, &visitor);
}

static void watch_below(const Scan *scan, const char *path)
{
    changes_watch(scan->uploader->changes, path);
    g_autofree char *folder =
        g_build_filename(scan->uploader->context.discovery.top->name, path, NULL);
    g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);
    for (const char *name; dir && (name = g_dir_read_name(dir));) {
        g_autofree char *child = path_join(path, name);
        struct stat status;
        if (upload_stat(&scan->uploader->context, child, &status) && S_ISDIR(status.st_mode))
            watch_below(scan, child);
    }
}

static bool learn_run(Uploader *uploader, const char *run)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
    return g_hash_table_add(uploader->runs, g_strdup(run));
}

/* Returns the path that has been dealt with, with all below it; or NULL. */
static char *look_at(Scan *scan, const char *path, bool is_deep)
{
    const UploadContext *context = &scan->uploader->context;
    struct stat status;
    bool is_folder = upload_stat(context, path, &status) && S_ISDIR(status.st_mode) &&
                     !(*path && discover_ignores(&context->discovery, path));
    if (is_folder && is_deep && *path && scan->watches &&
        discover_may_hold(&context->discovery, path))
        watch_below(scan, path);
    g_autoptr(UploadUnit) unit = discover_locate(&context->discovery, path);
    if (!unit) {
        if (is_folder && is_deep)
            walk(scan, path, false);
        return is_folder && is_deep ? g_strdup(path) : NULL;
    }
    if (unit->kind != UNIT_LOOSE || is_due(path, scan))
        on_found(unit, scan);
    g_autofree char *run = path_parent(unit->path);
    if (unit->kind != UNIT_LOOSE && learn_run(scan->uploader, run) && !scan->result)
        walk(scan, run, true);
    if (unit->kind != UNIT_LOOSE && scan->trims)
        on_passed(run, true, scan);
    return g_strdup(unit->path);
}

/* What was wrong at or below `path` has been looked at again. */
static char *look_and_report(Scan scan, const char *path, bool is_deep)
{
    Uploader *uploader = scan.uploader;
    g_autoptr(GHashTable) troubles = scan.troubles = g_hash_table_new(g_str_hash, g_str_equal);
    char *done = look_at(&scan, path, is_deep);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, uploader->troubles);
    for (void *known; g_hash_table_iter_next(&iter, &known, NULL);)
        if ((done ? path_within(known, done) != NULL : g_str_equal(known, path)) &&
            !g_hash_table_contains(troubles, known))
            g_hash_table_iter_remove(&iter);
    g_hash_table_iter_init(&iter, troubles);
    for (void *troubled, *trouble; g_hash_table_iter_next(&iter, &troubled, &trouble);) {
        if (!g_hash_table_contains(uploader->troubles, troubled))
            log_error("%s", ((GError *)trouble)->message);
        g_hash_table_insert(uploader->troubles, troubled, trouble);
    }
    return done;
}

/* The count of a rolling name's saves outlasts its files, for as long as its job may. */
static void forget_departed(Uploader *uploader, const char *path)
{
    const UploadContext *context = &uploader->context;
    g_autoptr(GPtrArray) paths = journal_find(context->journal, path, NULL);
    for (guint i = 0; i < paths->len; i++) {
        const char *own = paths->pdata[i];
        g_autofree char *stem =
            g_strndup(own, strlen(own) - (g_str_has_suffix(own, ".tar") ? 4 : 0));
        struct stat status;
        if (upload_stat(context, own, &status) || upload_stat(context, stem, &status))
            continue;
        g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
        g_autoptr(GMutexLocker) writes = g_mutex_locker_new(context->writes);
        g_auto(JournalEntry) entry = journal_get(context->journal, own);
        g_autofree char *above = path_parent(own);
        bool is_recent =
            entry.last_write >= context->opened &&
            (upload_now() - entry.last_write < WALK_PAUSE * 1000 ||
             (discover_may_hold(&context->discovery, own) &&
              discover_step(&context->discovery, own, entry.kind == 1 + UNIT_FOLDER) < 0 &&
              discover_step(&context->discovery, above, true) < 0));
        if (entry.is_freed)
            g_hash_table_add(uploader->runs, g_steal_pointer(&above));
        if (!is_recent && !entry.upload_id && !entry.removed && !entry.is_freed && !entry.rotated &&
            !queue_find(&uploader->queue, own) && !queue_find(&uploader->queue, stem) &&
            !upload_stat(context, own, &status))
            journal_forget(context->journal, own);
    }
}

void scan_path(Uploader *uploader, const char *path, ScanResult *result)
{
    g_free(look_and_report((Scan){uploader, result, .trims = true}, path, true));
}

void scan_note_change(const char *path, bool is_new_folder, void *data)
{
    Uploader *uploader = data;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
    if (is_new_folder || !g_tree_lookup(uploader->changed, path))
        g_tree_insert(uploader->changed, g_strdup(path), GINT_TO_POINTER(is_new_folder));
}

void scan_changes(Uploader *uploader)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) deep = g_hash_table_new(NULL, NULL);
    g_mutex_lock(&uploader->queue.lock);
    for (GTreeNode *node = g_tree_node_first(uploader->changed); node;
         node = g_tree_node_next(node)) {
        g_ptr_array_add(paths, g_strdup(g_tree_node_key(node)));
        if (g_tree_node_value(node))
            g_hash_table_add(deep, paths->pdata[paths->len - 1]);
    }
    g_tree_remove_all(uploader->changed);
    g_mutex_unlock(&uploader->queue.lock);
    g_autofree char *done = NULL;
    for (guint i = 0; i < paths->len && !context_is_stopping(); i++) {
        bool is_deep = g_hash_table_contains(deep, paths->pdata[i]);
        if (done && !is_deep && path_within(paths->pdata[i], done))
            continue;
        g_free(done);
        done = look_and_report((Scan){uploader, .watches = true}, paths->pdata[i], is_deep);
    }
    hardlinks_empty_trash(uploader->context.hardlinks);
}

/* Returns how long to wait before the next. */
static gint64 walk_all(Uploader *uploader, bool is_first)
{
    gint64 began = g_get_monotonic_time();
    forget_departed(uploader, "");
    g_free(look_and_report((Scan){uploader, .watches = true, .trims = is_first}, "", true));
    gint64 took = g_get_monotonic_time() - began;
    return changes_are_complete(uploader->changes)
               ? MAX(WALK_PAUSE, PAUSE_PER_WORK * took)
               : MAX(UNWATCHED_WALK_PAUSE, UNWATCHED_PAUSE_PER_WORK * took);
}

void *scan_thread_run(void *data)
{
    Uploader *uploader = data;
    gint64 next_walk = 0;
    for (bool is_closing = false; !is_closing;) {
        gint64 began = g_get_monotonic_time();
        changes_wait(uploader->changes, 0, scan_note_change, uploader);
        if (began >= next_walk) {
            gint64 pause = walk_all(uploader, next_walk == 0);
            next_walk = g_get_monotonic_time() + pause;
        }
        scan_changes(uploader);
        g_mutex_lock(&uploader->queue.lock);
        uploader->looked = began;
        is_closing = uploader->is_closing;
        g_cond_broadcast(&uploader->queue.changed);
        g_mutex_unlock(&uploader->queue.lock);
        if (is_closing)
            break;
        /* The more there was to do, the more is left to gather. */
        context_sleep(CLAMP(4 * (g_get_monotonic_time() - began), GATHERING, 10 * GATHERING));
        changes_wait(uploader->changes, next_walk - g_get_monotonic_time(), scan_note_change,
                     uploader);
    }
    return NULL;
}
