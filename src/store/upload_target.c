#include "store/upload_target.h"

#include "base/log.h"
#include "base/parallel.h"
#include "base/time.h"
#include "store/remote_blob.h"

#include <stdatomic.h>

#define COMMIT_TIMEOUT 30.0
#define COMPARED_RANGE ((uint64_t)32 << 20)
#define COMPARED_PIECE (64 << 10)
#define CLOCK_TOLERANCE (3 * NANO)
#define COMPARISONS 4

static _Thread_local bool is_aborting;

void object_info_clear(ObjectInfo *stored)
{
    g_free(stored->version);
    g_free(stored->owner_tag);
    *stored = (ObjectInfo){0};
}

void *target_new(size_t struct_size, const TargetOps *ops, Dir *top, double timeout)
{
    Target *target = g_malloc0(struct_size);
    target->ops = ops;
    target->top = dir_ref(top);
    target->policy.timeout = timeout;
    g_mutex_init(&target->lock);
    g_cond_init(&target->freed);
    return target;
}

void target_free(Target *target)
{
    if (target->ops->destroy)
        target->ops->destroy(target);
    dir_unref(target->top);
    g_mutex_clear(&target->lock);
    g_cond_clear(&target->freed);
    g_free(target);
}

bool target_stat(Target *target, const char *path, ObjectInfo *stored, GError **error)
{
    object_info_clear(stored);
    return target->ops->stat(target, path, stored, error);
}

bool target_put(Target *target, const Put *put, ObjectInfo *stored, GError **error)
{
    object_info_clear(stored);
    return target->ops->put(target, put, stored, error);
}

bool target_abort(Target *target, const char *path, const char *upload_id, GError **error)
{
    is_aborting = true;
    bool ok = target->ops->abort(target, path, upload_id, error);
    is_aborting = false;
    return ok;
}

bool target_abort_resumed(Target *target, const Put *put, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (!put->resumes || target_abort(target, put->path, put->resumes, &failure))
        return true;
    if (error_is(failure, CKPT_ERROR_IO))
        return error_propagate(error, &failure);
    log_warning("%s. An unfinished upload may be left there", failure->message);
    return true;
}

Listing *target_list(Target *target, const char *folder, const char *start, GError **error)
{
    return target->ops->list(target, folder, start, error);
}

bool target_keep(Target *target, const char *from, const Entry *entry, const Put *to,
                 ObjectInfo *kept, GError **error)
{
    object_info_clear(kept);
    if (!target->ops->copy) {
        *kept = (ObjectInfo){
            .version = g_strdup(entry->version), .size = entry->size, .mtime = entry->mtime};
        return true;
    }
    g_autoptr(Blob) sized = blob_zeros(entry->size);
    Put copy = *to;
    copy.content = sized;
    /* Stores differ in how a copy is tied to one version, so the original is looked at again. */
    g_auto(ObjectInfo) original = {0};
    if (!target->ops->copy(target, from, &copy, error) ||
        !target_stat(target, to->path, kept, error) || !target_stat(target, from, &original, error))
        return false;
    return (kept->version && g_strcmp0(original.version, entry->version) == 0) ||
           fail(error, CKPT_ERROR_STALE, "%s/%s: changed while it was being copied",
                target->top->name, from);
}

bool target_remove(Target *target, const char *path, GError **error)
{
    g_autoptr(GError) failure = NULL;
    return target->ops->remove(target, path, &failure) || error_is(failure, CKPT_ERROR_STALE) ||
           error_propagate(error, &failure);
}

int64_t target_clock_offset(const Target *target)
{
    return target->clock_offset;
}

/* A date has whole seconds, so a clock that roughly agrees with it is the better one. */
void target_note_date(Target *target, const HttpReply *reply)
{
    int64_t seconds = http_header_time(reply, "date");
    int64_t offset = time_from_seconds(seconds) + NANO / 2 - g_get_real_time() * 1000;
    /* A reply that was held up makes the store's clock seem behind, never ahead. */
    bool is_first = seconds > 0 && !atomic_exchange(&target->has_clock, true);
    if (is_first || (seconds > 0 && offset > target->clock_offset + CLOCK_TOLERANCE))
        target->clock_offset = ABS(offset) > CLOCK_TOLERANCE ? offset : 0;
    else if (seconds > 0 && offset > -CLOCK_TOLERANCE && offset < CLOCK_TOLERANCE)
        target->clock_offset = 0;
}

Dir *target_parent(Target *target, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    Dir *dir = dir_ref(target->top);
    for (char **name = names; name[0] && name[1]; name++) {
        g_autoptr(Dir) parent = dir;
        dir = dir_open_dir(parent, &(Entry){.name = *name, .kind = ENTRY_DIR});
    }
    return dir;
}

typedef struct {
    Blob *remote, *content;
    _Atomic bool differs;
} Comparison;

typedef struct {
    Comparison *comparison;
    uint64_t offset;
    CancelToken *cancel; /* Cancelled once the rest does not matter. */
    GError *error;
} ComparedRange;

static void compare_arrived(void *data, const void *bytes, size_t len)
{
    ComparedRange *range = data;
    char own[COMPARED_PIECE];
    for (size_t done = 0, count; done < len && !cancel_token_is_cancelled(range->cancel);
         done += count, range->offset += count) {
        count = MIN(len - done, sizeof own);
        if (blob_read(range->comparison->content, own, count, range->offset, &range->error) &&
            memcmp(own, (const char *)bytes + done, count) != 0)
            range->comparison->differs = true;
        if (range->error || range->comparison->differs)
            cancel_token_cancel(range->cancel);
    }
}

static bool compare_range(size_t index, void *data, GError **error)
{
    Comparison *comparison = data;
    if (comparison->differs)
        return true;
    ComparedRange range = {comparison, index * COMPARED_RANGE, cancel_token_new(), NULL};
    Sink sink = {.write = compare_arrived, .data = &range, .cancel = range.cancel};
    uint64_t len = MIN(COMPARED_RANGE, comparison->content->size - range.offset);
    g_autoptr(GError) failure = NULL;
    bool arrived = remote_stream(comparison->remote, &sink, len, range.offset, &failure);
    cancel_token_unref(range.cancel);
    if (range.error)
        return error_propagate(error, &range.error);
    return arrived || comparison->differs || error_propagate(error, &failure);
}

bool target_compare(Target *target, const char *path, const ObjectInfo *stored, Blob *content,
                    bool *same, GError **error)
{
    *same = false;
    if (!*stored->version || stored->size != content->size)
        return true;
    g_autoptr(Dir) parent = target_parent(target, path);
    g_autofree char *name = g_path_get_basename(path);
    Entry entry = {
        .name = name, .size = stored->size, .mtime = stored->mtime, .version = stored->version};
    g_autoptr(Blob) remote = dir_open_blob(parent, &entry, error);
    Comparison comparison = {.remote = remote, .content = content};
    size_t ranges = (content->size + COMPARED_RANGE - 1) / COMPARED_RANGE;
    if (!remote || !parallel_for_dedicated(ranges, COMPARISONS, compare_range, &comparison, error))
        return false;
    *same = !comparison.differs;
    return true;
}

typedef struct {
    RetryStep step;
    void *data;
    uint64_t most_sent; /* By any attempt so far. */
} UploadStep;

static bool judged_step(Attempt *attempt, void *data, GError **error)
{
    UploadStep *step = data;
    g_autoptr(GError) failure = NULL;
    if (step->step(attempt, step->data, &failure))
        return true;
    /* To get further than before is progress, so a long transfer that fails is tried again. */
    if (attempt->sent > step->most_sent) {
        step->most_sent = attempt->sent;
        attempt->progressed =
            g_get_monotonic_time() - (attempt->stalled ? attempt->stall_timeout : 0);
    }
    if (attempt->permanent && error_is(failure, CKPT_ERROR_IO))
        failure->code = CKPT_ERROR_USAGE;
    return error_propagate(error, &failure);
}

bool target_retry(Target *target, const char *path, RetryStep step, void *data, GError **error)
{
    if (is_aborting && context_is_stopping())
        return retry_once_at_exit(step, data, error);
    g_autofree char *name = g_strconcat(target->top->name, "/", path, NULL);
    return retry_run(name, &target->policy, judged_step, &(UploadStep){step, data, 0}, error);
}

void target_begin_transfer(Target *target)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&target->lock);
    while (target->transfers == TARGET_TRANSFERS)
        g_cond_wait(&target->freed, &target->lock);
    target->transfers++;
}

void target_end_transfer(Target *target)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&target->lock);
    target->transfers--;
    g_cond_signal(&target->freed);
}

void target_extend_timeout(const Target *target, Attempt *attempt)
{
    double seconds = MIN(target->policy.timeout, COMMIT_TIMEOUT);
    attempt->stall_timeout = MAX(attempt->stall_timeout, (gint64)(seconds * G_TIME_SPAN_SECOND));
}
