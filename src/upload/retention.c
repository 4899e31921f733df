#include "upload/retention.h"

#include "base/log.h"
#include "base/parallel.h"
#include "base/path.h"
#include "checkpoint/name.h"
#include "upload/courier.h"
#include "upload/heirs.h"
#include "upload/readiness.h"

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
    const Depot *depot;
    GPtrArray *locals;
} Census;

static void local_free(void *data)
{
    Local *local = data;
    g_free(local->path);
    g_free(local->family);
    g_free(local);
}

static bool is_uploaded(const Depot *depot, const Parcel *parcel)
{
    for (guint i = 0; i < parcel->members->len; i++) {
        const Member *member = parcel_member(parcel, i);
        g_auto(Record) record = journal_get(depot->journal, member->path);
        if (g_strcmp0(record.stamp, member->stamp) != 0 || !(record.version || record.packed))
            return false;
    }
    return parcel->members->len > 0 && !parcel->unfinished && !parcel->stray;
}

static void count_in(const Parcel *parcel, void *data)
{
    const Census *census = data;
    const RunOptions *options = census->depot->finder.options;
    int64_t step = finder_step(&census->depot->finder, parcel);
    if (step < 0)
        return;
    g_auto(Name) name;
    name_parse(path_base_name(parcel->path), parcel->kind == PARCEL_FOLDER, options->pattern,
               &name);
    Local local = {g_strdup(parcel->path),
                   g_strdup(name.series ? name.series : ""),
                   options->by_mtime ? parcel->mtime : step,
                   is_uploaded(census->depot, parcel),
                   parcel->kind == PARCEL_FOLDER,
                   parcel->mtime};
    g_ptr_array_add(census->locals, g_memdup2(&local, sizeof local));
}

static int newest_first(const void *a, const void *b)
{
    const Local *one = *(Local *const *)a, *other = *(Local *const *)b;
    int order = strcmp(one->family, other->family);
    return order ? order : (one->rank < other->rank) - (one->rank > other->rank);
}

bool retention_keep_time(const Depot *depot, const Parcel *folder, int64_t mtime, GError **error)
{
    g_autofree char *tar = courier_tar_path(folder);
    g_auto(Record) packed = journal_get(depot->journal, tar);
    packed.mtime = mtime;
    return journal_set(depot->journal, folder->path, &(Record){.mtime = mtime}, error) &&
           (!packed.packed || journal_set(depot->journal, tar, &packed, error));
}

typedef struct {
    const Depot *depot;
    const Parcel *parcel;
    _Atomic bool is_doubted;
} Audit;

static bool was_touched(const Depot *depot, const Member *member)
{
    g_auto(Record) record = journal_get(depot->journal, member->path);
    return record.ctime != member_ctime(member);
}

/* `content` is given if only its bytes can tell whether the local file is still the same. */
static bool verify(const Depot *depot, const char *path, Blob *content, bool *same, GError **error)
{
    g_auto(Record) record = journal_get(depot->journal, path);
    g_auto(ObjectInfo) stored = {0};
    if (!target_stat(depot->target, path, &stored, error))
        return false;
    *same = stored.version && g_strcmp0(stored.version, record.version) == 0;
    return !*same || !content || target_compare(depot->target, path, &stored, content, same, error);
}

static bool doubt(Audit *audit, const Member *member, GError **error)
{
    g_auto(Record) record = journal_get(audit->depot->journal, member->path);
    record_set(&record.stamp, NULL);
    audit->is_doubted = true;
    return journal_set(audit->depot->journal, member->path, &record, error);
}

static bool audit_file(size_t index, void *data, GError **error)
{
    Audit *audit = data;
    const Member *member = parcel_member(audit->parcel, index);
    g_autoptr(Blob) content = NULL;
    if (was_touched(audit->depot, member) && !(content = member_open(member, error)))
        return false;
    bool same;
    return verify(audit->depot, member->path, content, &same, error) &&
           (same || doubt(audit, member, error));
}

static bool audit_tar(Audit *audit, GError **error)
{
    const Parcel *parcel = audit->parcel;
    g_autoptr(Blob) content = NULL;
    for (guint i = 0; i < parcel->members->len && !content; i++)
        if (was_touched(audit->depot, parcel_member(parcel, i)) &&
            !(content = parcel_pack(parcel, error)))
            return false;
    g_autofree char *tar = courier_tar_path(parcel);
    bool same;
    if (!verify(audit->depot, tar, content, &same, error))
        return false;
    for (guint i = 0; !same && i < parcel->members->len; i++)
        if (!doubt(audit, parcel_member(parcel, i), error))
            return false;
    return true;
}

/* Goes by how it was uploaded, which may have been under another --upload-format. */
static bool audit_parcel(Audit *audit, GError **error)
{
    guint count = audit->parcel->members->len, packed = 0;
    for (guint i = 0; i < count; i++) {
        const Member *member = parcel_member(audit->parcel, i);
        g_auto(Record) record = journal_get(audit->depot->journal, member->path);
        packed += !record.version;
    }
    return packed == count
               ? audit_tar(audit, error)
               : parallel_for_dedicated(count, TARGET_TRANSFERS, audit_file, audit, error);
}

static bool is_at_rest(const Depot *depot, const Parcel *audited)
{
    g_autoptr(Parcel) now = finder_locate(&depot->finder, audited->path);
    if (!now || now->unfinished || now->stray || !parcel_equal(now, audited))
        return false;
    for (guint i = 0; i < now->members->len; i++)
        if (member_ctime(parcel_member(now, i)) != member_ctime(parcel_member(audited, i)) ||
            member_is_written(parcel_member(now, i)))
            return false;
    return !local_layer_is_open(depot->writer, audited->path);
}

static bool discard(Backlog *backlog, const Parcel *parcel, GError **error)
{
    const Depot *depot = backlog->depot;
    if (!is_at_rest(depot, parcel))
        return true;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&backlog->lock);
    if (g_hash_table_contains(backlog->pending, parcel->path))
        return true;
    g_autoptr(GError) failure = NULL;
    if (!local_layer_uncover(depot->writer, parcel->path, &failure))
        log_warning("%s", failure->message);
    if (!holding_discard(depot->holding, parcel->path, error))
        return false;
    log_info("%s: freed the local copy, as %s has it", parcel->path, depot->target->top->name);
    return true;
}

static bool free_copy(Backlog *backlog, const char *path, GError **error)
{
    const Depot *depot = backlog->depot;
    g_autoptr(Parcel) parcel = finder_locate(&depot->finder, path);
    if (!parcel || !g_str_equal(parcel->path, path) || !is_uploaded(depot, parcel))
        return true;
    Audit audit = {.depot = depot, .parcel = parcel};
    if (!audit_parcel(&audit, error))
        return false;
    if (audit.is_doubted) {
        log_warning("%s: is not what %s has of it, so the local copy is kept", path,
                    depot->target->top->name);
        g_mutex_lock(&backlog->lock);
        backlog->doubted = g_get_monotonic_time();
        g_mutex_unlock(&backlog->lock);
        return backlog_offer(backlog, parcel, error);
    }
    if (parcel->kind == PARCEL_FOLDER && !retention_keep_time(depot, parcel, parcel->mtime, error))
        return false;
    if (!journal_flush(depot->journal, error) || !heirs_appoint(depot, parcel, error))
        return false;
    listing_cache_expire(depot->watch);
    local_layer_pause(depot->writer);
    bool ok = discard(backlog, parcel, error);
    local_layer_resume(depot->writer);
    holding_empty_trash(depot->holding);
    return ok;
}

static bool is_complete(const Depot *depot, const char *path)
{
    g_autoptr(Parcel) parcel = finder_locate(&depot->finder, path);
    if (!parcel || parcel->members->len == 0 || local_layer_is_open(depot->writer, path))
        return false;
    if (parcel->kind == PARCEL_FOLDER)
        return finder_check(&depot->finder, parcel, true, NULL);
    return !parcel->unfinished && readiness_check_whole(parcel_member(parcel, 0), NULL);
}

/*
 * The index in one family from which on copies may be freed. Those that are kept are complete; but
 * a node with some of the ranks has none that is, and then counts what it has uploaded.
 */
static guint find_surplus(const Depot *depot, Local *const *family, guint count)
{
    guint keep = depot->options->keep_local, complete = 0, index = 0;
    for (; index < count && complete < keep; index++)
        complete += is_complete(depot, family[index]->path);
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

bool retention_trim(Backlog *backlog, const char *run, bool *is_unfinished, GError **error)
{
    const Depot *depot = backlog->depot;
    g_autoptr(GPtrArray) locals = g_ptr_array_new_with_free_func(local_free);
    finder_walk_run(&depot->finder, run,
                    &(Visitor){.found = count_in, .data = &(Census){depot, locals}});
    g_ptr_array_sort(locals, newest_first);
    const Local *spared = is_unfinished ? find_spared(locals) : NULL;
    Local *const *all = (Local *const *)locals->pdata;
    for (guint start = 0, end; start < locals->len; start = end) {
        for (end = start; end < locals->len && g_str_equal(all[end]->family, all[start]->family);)
            end++;
        guint surplus = start + find_surplus(depot, all + start, end - start);
        for (guint i = end; i-- > surplus;) {
            if (spared && all[i] == spared)
                *is_unfinished = true;
            else if (all[i]->is_uploaded && !free_copy(backlog, all[i]->path, error))
                return false;
        }
    }
    return true;
}
