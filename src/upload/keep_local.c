#include "upload/keep_local.h"

#include "base/log.h"
#include "base/parallel.h"
#include "base/path.h"
#include "checkpoint/name.h"
#include "upload/read_fallback.h"
#include "upload/ready.h"
#include "upload/send/transfer.h"

#define GRACE (20 * G_TIME_SPAN_SECOND)

/* A numbered checkpoint in the source. */
typedef struct {
    char *path;
    char *family;
    int64_t rank; /* Its step, or its time under --order=mtime. */
    bool is_uploaded;
    bool is_folder;
    int64_t mtime;
} Local;

typedef struct {
    const UploadContext *context;
    GPtrArray *locals;
} Census;

static void local_free(void *data)
{
    Local *local = data;
    g_free(local->path);
    g_free(local->family);
    g_free(local);
}

static bool is_uploaded(const UploadContext *context, const UploadUnit *unit)
{
    for (guint i = 0; i < unit->files->len; i++) {
        const UploadFile *member = unit_file(unit, i);
        g_auto(JournalEntry) record = journal_get(context->journal, member->path);
        if (g_strcmp0(record.stamp, member->stamp) != 0 || !(record.version || record.packed))
            return false;
    }
    return unit->files->len > 0 && !unit->unfinished && !unit->stray;
}

static void count_in(const UploadUnit *unit, void *data)
{
    const Census *census = data;
    const RunOptions *options = census->context->discovery.options;
    int64_t step = discover_step(&census->context->discovery, unit);
    if (step < 0)
        return;
    g_auto(Name) name;
    name_parse(path_base_name(unit->path), unit->kind == UNIT_FOLDER, options->pattern, &name);
    Local local = {g_strdup(unit->path),
                   g_strdup(name.series ? name.series : ""),
                   options->by_mtime ? unit->mtime : step,
                   is_uploaded(census->context, unit),
                   unit->kind == UNIT_FOLDER,
                   unit->mtime};
    g_ptr_array_add(census->locals, g_memdup2(&local, sizeof local));
}

static int newest_first(const void *a, const void *b)
{
    const Local *one = *(Local *const *)a, *other = *(Local *const *)b;
    int order = strcmp(one->family, other->family);
    return order ? order : (one->rank < other->rank) - (one->rank > other->rank);
}

bool retention_keep_time(const UploadContext *context, const UploadUnit *folder, int64_t mtime,
                         GError **error)
{
    g_autofree char *tar = transfer_tar_path(folder);
    g_auto(JournalEntry) packed = journal_get(context->journal, tar);
    packed.mtime = mtime;
    return journal_set(context->journal, folder->path, &(JournalEntry){.mtime = mtime}, error) &&
           (!packed.packed || journal_set(context->journal, tar, &packed, error));
}

typedef struct {
    const UploadContext *context;
    const UploadUnit *unit;
    _Atomic bool is_doubted;
} Audit;

static bool was_touched(const UploadContext *context, const UploadFile *member)
{
    g_auto(JournalEntry) record = journal_get(context->journal, member->path);
    return record.ctime != upload_file_ctime(member);
}

/* `content` is given if only its bytes can tell whether the local file is still the same. */
static bool verify(const UploadContext *context, const char *path, Blob *content, bool *same,
                   GError **error)
{
    g_auto(JournalEntry) record = journal_get(context->journal, path);
    g_auto(ObjectInfo) stored = {0};
    if (!target_stat(context->target, path, &stored, error))
        return false;
    *same = stored.version && g_strcmp0(stored.version, record.version) == 0;
    return !*same || !content ||
           target_compare(context->target, path, &stored, content, same, error);
}

static bool doubt(Audit *audit, const UploadFile *member, GError **error)
{
    g_auto(JournalEntry) record = journal_get(audit->context->journal, member->path);
    journal_set_text(&record.stamp, NULL);
    audit->is_doubted = true;
    return journal_set(audit->context->journal, member->path, &record, error);
}

static bool audit_file(size_t index, void *data, GError **error)
{
    Audit *audit = data;
    const UploadFile *member = unit_file(audit->unit, index);
    g_autoptr(Blob) content = NULL;
    if (was_touched(audit->context, member) && !(content = upload_file_open(member, error)))
        return false;
    bool same;
    return verify(audit->context, member->path, content, &same, error) &&
           (same || doubt(audit, member, error));
}

static bool audit_tar(Audit *audit, GError **error)
{
    const UploadUnit *unit = audit->unit;
    g_autoptr(Blob) content = NULL;
    for (guint i = 0; i < unit->files->len && !content; i++)
        if (was_touched(audit->context, unit_file(unit, i)) && !(content = unit_pack(unit, error)))
            return false;
    g_autofree char *tar = transfer_tar_path(unit);
    bool same;
    if (!verify(audit->context, tar, content, &same, error))
        return false;
    for (guint i = 0; !same && i < unit->files->len; i++)
        if (!doubt(audit, unit_file(unit, i), error))
            return false;
    return true;
}

/* Goes by how it was uploaded, which may have been under another --upload-format. */
static bool audit_parcel(Audit *audit, GError **error)
{
    guint count = audit->unit->files->len, packed = 0;
    for (guint i = 0; i < count; i++) {
        const UploadFile *member = unit_file(audit->unit, i);
        g_auto(JournalEntry) record = journal_get(audit->context->journal, member->path);
        packed += !record.version;
    }
    return packed == count
               ? audit_tar(audit, error)
               : parallel_for_dedicated(count, TARGET_TRANSFERS, audit_file, audit, error);
}

static bool is_at_rest(const UploadContext *context, const UploadUnit *audited)
{
    g_autoptr(UploadUnit) now = discover_locate(&context->discovery, audited->path);
    if (!now || now->unfinished || now->stray || !unit_equal(now, audited))
        return false;
    for (guint i = 0; i < now->files->len; i++)
        if (upload_file_ctime(unit_file(now, i)) != upload_file_ctime(unit_file(audited, i)) ||
            upload_file_is_written(unit_file(now, i)))
            return false;
    return !local_layer_is_open(context->local, audited->path);
}

static bool discard(UploadQueue *queue, const UploadUnit *unit, GError **error)
{
    const UploadContext *context = queue->context;
    if (!is_at_rest(context, unit))
        return true;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&queue->lock);
    if (g_hash_table_contains(queue->pending, unit->path))
        return true;
    g_autoptr(GError) failure = NULL;
    if (!local_layer_uncover(context->local, unit->path, &failure))
        log_warning("%s", failure->message);
    if (!hardlinks_discard(context->hardlinks, unit->path, error))
        return false;
    log_info("%s: freed the local copy, as %s has it", unit->path, context->target->top->name);
    return true;
}

static bool free_copy(UploadQueue *queue, const char *path, GError **error)
{
    const UploadContext *context = queue->context;
    g_autoptr(UploadUnit) unit = discover_locate(&context->discovery, path);
    if (!unit || !g_str_equal(unit->path, path) || !is_uploaded(context, unit))
        return true;
    Audit audit = {.context = context, .unit = unit};
    if (!audit_parcel(&audit, error))
        return false;
    if (audit.is_doubted) {
        log_warning("%s: is not what %s has of it, so the local copy is kept", path,
                    context->target->top->name);
        g_mutex_lock(&queue->lock);
        queue->doubted = g_get_monotonic_time();
        g_mutex_unlock(&queue->lock);
        return queue_offer(queue, unit, error);
    }
    if (unit->kind == UNIT_FOLDER && !retention_keep_time(context, unit, unit->mtime, error))
        return false;
    if (!journal_flush(context->journal, error) || !read_fallback_set(context, unit, error))
        return false;
    source_expire(context->source);
    local_layer_pause(context->local);
    bool ok = discard(queue, unit, error);
    local_layer_resume(context->local);
    hardlinks_empty_trash(context->hardlinks);
    return ok;
}

static bool is_complete(const UploadContext *context, const char *path)
{
    g_autoptr(UploadUnit) unit = discover_locate(&context->discovery, path);
    if (!unit || unit->files->len == 0 || local_layer_is_open(context->local, path))
        return false;
    if (unit->kind == UNIT_FOLDER)
        return discover_check(&context->discovery, unit, true, NULL);
    return !unit->unfinished && readiness_check_whole(unit_file(unit, 0), NULL);
}

/*
 * The index in one family from which on copies may be freed. Those that are kept are complete; but
 * a node with some of the ranks has none that is, and then counts what it has uploaded.
 */
static guint find_surplus(const UploadContext *context, Local *const *family, guint count)
{
    guint keep = context->options->keep_local, complete = 0, index = 0;
    for (; index < count && complete < keep; index++)
        complete += is_complete(context, family[index]->path);
    if (complete > 0)
        return index;
    index = 0;
    for (guint uploaded = 0; index < count && uploaded < keep; index++)
        uploaded += family[index]->is_uploaded;
    return index;
}

static const Local *find_spared(const GPtrArray *locals)
{
    const Local *last = NULL;
    for (guint i = 0; i < locals->len; i++) {
        const Local *local = locals->pdata[i];
        last = !last || local->mtime > last->mtime ? local : last;
    }
    return last && last->is_folder && ABS(g_get_real_time() - last->mtime / 1000) < GRACE ? last
                                                                                          : NULL;
}

bool keep_local_evict(UploadQueue *queue, const char *run, bool *is_unfinished, GError **error)
{
    const UploadContext *context = queue->context;
    g_autoptr(GPtrArray) locals = g_ptr_array_new_with_free_func(local_free);
    discover_walk_run(&context->discovery, run,
                      &(Visitor){.found = count_in, .data = &(Census){context, locals}});
    g_ptr_array_sort(locals, newest_first);
    const Local *spared = is_unfinished ? find_spared(locals) : NULL;
    Local *const *all = (Local *const *)locals->pdata;
    for (guint start = 0, end; start < locals->len; start = end) {
        for (end = start; end < locals->len && g_str_equal(all[end]->family, all[start]->family);)
            end++;
        guint surplus = start + find_surplus(context, all + start, end - start);
        for (guint i = end; i-- > surplus;) {
            if (spared && all[i] == spared)
                *is_unfinished = true;
            else if (all[i]->is_uploaded && !free_copy(queue, all[i]->path, error))
                return false;
        }
    }
    return true;
}
