#include "upload/uploader_private.h"

#include "base/log.h"
#include "store/local/own_changes.h"
#include "upload/dated.h"

#include <errno.h>

bool uploader_check_options(const UploadOptions *options, const TreeOptions *tree, GError **error)
{
    if (!options->source && (options->format || options->keep_local != KEEP_ALL))
        return fail(error, CKPT_ERROR_USAGE, "--%s has no meaning alone; add --upload=SOURCE",
                    options->format ? "upload-format" : "keep-local");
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

static bool depot_open(UploadContext *context, Tree *tree, const TreeOptions *options,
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
    context->discovery = (Discovery){first->store, &options->run, realpath(folder, NULL)};
    context->hardlinks = hardlinks_open(folder, local_layer_folder(context->local),
                                        journal_sender(context->journal));
    return true;
}

static void depot_close(UploadContext *context)
{
    free(context->discovery.state_folder);
    g_clear_pointer(&context->hardlinks, hardlinks_close);
    g_clear_pointer(&context->journal, journal_close);
    g_clear_pointer(&context->target, target_free);
}

static void before_remove(const char *path, void *queue)
{
    queue_rescue(queue, path, true);
}

/* The new name may be one that is never uploaded, on the way to a removal. */
static void before_rename(const char *path, void *queue)
{
    queue_rescue(queue, path, false);
}

Uploader *uploader_open(Tree *tree, const TreeOptions *tree_options, const UploadOptions *options,
                        GError **error)
{
    UploadContext context = {
        .options = options, .local = tree_local_layer(tree), .opened = g_get_real_time() * 1000};
    if (!depot_open(&context, tree, tree_options, error)) {
        depot_close(&context);
        return NULL;
    }
    Uploader *uploader = g_new0(Uploader, 1);
    uploader->context = context;
    uploader->trims_all = true;
    uploader->troubles = g_hash_table_new(g_str_hash, g_str_equal);
    uploader->trims = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    queue_init(&uploader->queue, &uploader->context);
    source_wrap(context.source, dated_new, context.journal);
    LocalLayerHooks hooks = {
        .before_remove = before_remove, .before_rename = before_rename, .data = &uploader->queue};
    local_layer_set_hooks(context.local, &hooks);
    uploader->scanner = g_thread_new("upload-scan", scanner_run, uploader);
    uploader->sender = g_thread_new("upload-send", sender_run, uploader);
    return uploader;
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
    g_thread_join(uploader->scanner);
    g_thread_join(uploader->sender);

    local_clear_fallbacks();
    scanner_scan(uploader);
    announce_pending(uploader);
    journal_flush(uploader->context.journal, NULL);
    queue_clear(&uploader->queue);
    g_hash_table_unref(uploader->troubles);
    g_hash_table_unref(uploader->trims);
    depot_close(&uploader->context);
    g_free(uploader);
}
