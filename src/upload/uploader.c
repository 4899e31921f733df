#include "upload/uploader_private.h"

#include "base/log.h"
#include "base/path.h"
#include "saves/saves_dir.h"
#include "store/local/own_changes.h"
#include "upload/copies/before_use.h"
#include "upload/local/checked_dir.h"
#include "upload/local/writes.h"
#include "upload/removals.h"
#include "upload/send/modes.h"
#include "upload/send/send.h"

#include <errno.h>

bool uploader_check_options(const UploadOptions *options, const TreeOptions *tree, GError **error)
{
    if (!options->source && (options->format || options->keep_local != KEEP_ALL))
        return fail(error, CKPT_ERROR_USAGE, "--%s has no meaning alone; add --upload=SOURCE",
                    options->format ? "upload-format" : "keep-local");
    if (!options->source && options->excluded && options->excluded->len)
        return fail(error, CKPT_ERROR_USAGE,
                    "--upload-exclude has no meaning alone; add --upload=SOURCE");
    if (options->source && !tree->writable)
        return fail(error, CKPT_ERROR_USAGE,
                    "--upload sends what is saved in the first source; add --writable");
    return true;
}

static size_t length_without_slashes(const char *text)
{
    size_t len = strlen(text);
    while (len > 0 && text[len - 1] == '/')
        len--;
    return len;
}

static bool is_same_address(const char *one, const char *other)
{
    size_t len = length_without_slashes(one);
    return len == length_without_slashes(other) && strncmp(one, other, len) == 0;
}

/* The option is not quoted, since an address may hold a secret. */
static bool find_source(UploadContext *context, Tree *tree, const GPtrArray *sources,
                        GError **error)
{
    const char *wanted = context->options->source;
    for (guint i = 0; i < sources->len; i++) {
        Source *source = tree_sources(tree)->pdata[i];
        const char *name = source->name, *given = sources->pdata[i];
        Dir *store = source->store;
        if (!is_same_address(wanted, given) && !is_same_address(wanted, store->name) &&
            !is_same_address(wanted, given + strlen(name) + (*name != '\0')))
            continue;
        if (!g_str_equal(name, local_layer_prefix(context->local)))
            return fail(error, CKPT_ERROR_USAGE,
                        "%s: uploads to it would not show where they were saved; give it the same "
                        "NAME= as the first source",
                        store->name);
        context->source = source;
        context->target = store_open_target(store, error);
        return context->target != NULL;
    }
    return fail(error, CKPT_ERROR_USAGE,
                "--upload names none of the mount's sources; give that address as a source too");
}

static bool context_open(UploadContext *context, Tree *tree, const TreeOptions *options,
                         GError **error)
{
    if (!find_source(context, tree, options->sources, error))
        return false;
    const char *state = local_layer_state_folder(context->local);
    const Source *first = tree_sources(tree)->pdata[0];
    g_autofree char *folder = g_build_filename(state, "upload", NULL);
    g_autofree char *file = g_build_filename(folder, "journal", NULL);
    if (g_mkdir_with_parents(folder, 0700) != 0)
        return fail(error, CKPT_ERROR_USAGE, "%s: %s; give --state-dir a folder that you can write",
                    folder, g_strerror(errno));
    context->journal = journal_open(file, context->target->top->id, error);
    if (!context->journal)
        return false;
    context->discovery = (Discovery){first->store, &options->run, context->options->excluded,
                                     realpath(folder, NULL), context->local};
    context->hardlinks = hardlinks_open(folder, local_layer_folder(context->local),
                                        journal_sender(context->journal));
    return true;
}

static void context_close(UploadContext *context)
{
    free(context->discovery.state_folder);
    g_clear_pointer(&context->hardlinks, hardlinks_close);
    g_clear_pointer(&context->journal, journal_close);
    g_clear_pointer(&context->target, target_free);
}

static void before_remove(const char *path, void *data)
{
    queue_rescue(&((Uploader *)data)->queue, path, true);
}

/* The new name may be one that is never uploaded, on the way to a removal. */
static void before_rename(const char *path, void *data)
{
    queue_rescue(&((Uploader *)data)->queue, path, false);
}

static void look_soon(Uploader *uploader, const char *path, bool is_new_folder)
{
    queue_note_write(&uploader->queue);
    scan_note_change(path, is_new_folder, uploader);
    changes_wake(uploader->changes);
}

static void publish_later(Uploader *uploader)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&uploader->queue.lock);
    gint64 due = g_get_monotonic_time() + REMOVAL_DELAY;
    if (due < uploader->removals_due) {
        uploader->removals_due = due;
        g_cond_broadcast(&uploader->queue.changed);
    }
}

static void after_write(const char *path, WriteKind kind, void *data)
{
    writes_note(&((Uploader *)data)->context, path, kind);
    if (kind == WRITE_ACCESS && modes_note(&((Uploader *)data)->context, path))
        publish_later(data);
    look_soon(data, path, false);
}

static void after_rename(G_GNUC_UNUSED const char *from, const char *to, void *data)
{
    writes_note_arrival(&((Uploader *)data)->context, to);
    look_soon(data, to, true);
}

static void after_removal(const char *path, void *data)
{
    Uploader *uploader = data;
    if (writes_note_removal(&uploader->context, path))
        publish_later(uploader);
}

static void after_rotation(const char *path, void *data)
{
    const UploadContext *context = &((Uploader *)data)->context;
    removals_cancel(context, path, true);
    journal_edit(context->journal, path)->rotated = upload_now();
    journal_commit(context->journal, NULL);
}

static bool is_uploaded(const JournalEntry *entry)
{
    return entry->version || entry->packed || entry->save_time;
}

static bool lies_over_foreign(const char *path, void *data)
{
    const UploadContext *context = &((Uploader *)data)->context;
    g_auto(LastSeen) seen = writes_last_seen(context, path);
    if (!seen.entry || seen.entry->origin)
        return false;
    /* A plain folder goes with all that is in it, whoever put that there. */
    g_auto(JournalEntry) name = journal_get(context->journal, path);
    g_autoptr(GPtrArray) own = journal_find(context->journal, path, is_uploaded);
    return own->len == 0 && (seen.entry->kind != ENTRY_DIR || name.kind);
}

static bool before_lookup(const char *path, LookupUse use, const LookupPlan *plan, void *data,
                          GError **error)
{
    Uploader *uploader = data;
    g_autoptr(GError) failure = NULL;
    /* The scan thread deletes what has been evicted. */
    if (before_use_check(&uploader->queue, path, use, plan, &failure))
        changes_wake(uploader->changes);
    return !failure || error_propagate(error, &failure);
}

static int compare_paths(const void *one, const void *other, G_GNUC_UNUSED void *unused)
{
    return strcmp(one, other);
}

/* What a crash has left in the store is removed before anything else goes there. */
static void *start_sending(void *data)
{
    Uploader *uploader = data;
    send_tidy(&uploader->context, "", NULL);
    for (size_t i = 1; i < SEND_THREADS; i++)
        uploader->senders[i] = g_thread_new("upload-send", send_thread_run, uploader);
    return send_thread_run(uploader);
}

Uploader *uploader_open(Tree *tree, const TreeOptions *tree_options, const UploadOptions *options,
                        GError **error)
{
    UploadContext opened = {
        .options = options, .tree = tree, .local = tree_local_layer(tree), .opened = upload_now()};
    if (!context_open(&opened, tree, tree_options, error)) {
        context_close(&opened);
        return NULL;
    }
    Uploader *uploader = g_new0(Uploader, 1);
    UploadContext *context = &uploader->context;
    *context = opened;
    g_mutex_init(context->writes = &uploader->writes);
    g_mutex_init(context->removals = &uploader->removals);
    uploader->changes = changes_open(context->discovery.top->name);
    uploader->changed = g_tree_new_full(compare_paths, NULL, g_free, NULL);
    uploader->runs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    uploader->troubles =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_error_free);
    uploader->sending = g_ptr_array_new();
    uploader->awaited = g_ptr_array_new();
    uploader->trims = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    queue_init(&uploader->queue, context);
    /* A job that was killed between a removal and its next save must find its old one. */
    removals_cancel(context, "", true);
    source_wrap(tree_sources(tree)->pdata[0], checked_dir_new, context);
    LocalLayerHooks hooks = {.before_remove = before_remove,
                             .before_rename = before_rename,
                             .after_write = after_write,
                             .after_rename = after_rename,
                             .after_removal = after_removal,
                             .after_rotation = after_rotation,
                             .lies_over_foreign = lies_over_foreign,
                             .before_lookup = before_lookup,
                             .data = uploader};
    local_layer_set_hooks(context->local, &hooks);
    uploader->scanner = g_thread_new("upload-scan", scan_thread_run, uploader);
    uploader->senders[0] = g_thread_new("upload-send", start_sending, uploader);
    return uploader;
}

const char *uploader_target_name(const Uploader *uploader)
{
    return uploader->context.target->top->name;
}

static void announce_pending(Uploader *uploader)
{
    g_auto(UploadReport) report = report_make(uploader, "", G_MAXINT64);
    guint count = report.pending->len;
    if (count == 0)
        return;
    g_autofree char *size = g_format_size_full(report.pending_bytes, G_FORMAT_SIZE_IEC_UNITS);
    g_autoptr(GString) plain = g_string_new(size);
    g_string_replace(plain, "\u00a0", " ", 0);
    log_warning("unmounted with %u upload%s to %s pending (%s%s, %s); mount again with the same "
                "options and --state-dir to finish, and run 'ckptfs sync' before unmounting",
                count, count == 1 ? "" : "s", report.target,
                g_array_index(report.pending, UploadEntry, 0).path, count == 1 ? "" : " and more",
                plain->str);
}

void uploader_close(Uploader *uploader)
{
    context_stop_all();
    local_layer_set_hooks(uploader->context.local, NULL);
    g_mutex_lock(&uploader->queue.lock);
    uploader->is_closing = true;
    g_cond_broadcast(&uploader->queue.changed);
    g_mutex_unlock(&uploader->queue.lock);
    changes_wake(uploader->changes);
    g_thread_join(uploader->scanner);
    for (size_t i = 0; i < SEND_THREADS; i++)
        g_thread_join(uploader->senders[i]);

    local_clear_fallbacks();
    scan_path(uploader, "", NULL);
    announce_pending(uploader);
    journal_flush(uploader->context.journal, NULL);
    queue_clear(&uploader->queue);
    changes_close(uploader->changes);
    g_tree_unref(uploader->changed);
    g_hash_table_unref(uploader->runs);
    g_hash_table_unref(uploader->troubles);
    g_ptr_array_unref(uploader->sending);
    g_ptr_array_unref(uploader->awaited);
    g_hash_table_unref(uploader->trims);
    g_clear_error(&uploader->outage);
    g_clear_error(&uploader->removal_problem);
    context_close(&uploader->context);
    g_mutex_clear(&uploader->writes);
    g_mutex_clear(&uploader->removals);
    g_free(uploader);
}
