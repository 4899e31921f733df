#include "upload/copies/before_use.h"

#include "base/log.h"
#include "base/path.h"
#include "saves/saves_dir.h"
#include "upload/copies/outdated.h"
#include "upload/local/writes.h"
#include "upload/send/upload.h"

/* For this long after a request has timed out, nobody waits for another timeout. */
#define OUTAGE_LASTS (60 * G_TIME_SPAN_SECOND)

/* Whether the store may have a newer save than a local copy. */
typedef enum {
    DOUBT_NONE,    /* Its save is under way, or the very process that wrote it is running. */
    DOUBT_ENDED,   /* That may have ended, but this mount wrote the copy or has compared it. */
    DOUBT_UNKNOWN, /* It is an earlier mount's and was never compared, or a newer save was seen. */
} Doubt;

/* What a path depends on. */
typedef struct {
    char *folder; /* NULL if nothing is to be checked. */
    char *unit;   /* In that folder; NULL for all of them. */
    Doubt doubt;
    bool is_stored; /* Its local copy has gone, and no listing says that the store has it. */
} Scope;

static void scope_clear(Scope *scope)
{
    g_free(scope->folder);
    g_free(scope->unit);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Scope, scope_clear)

/* `written` is when the part of the unit that matters was. */
static Doubt doubt_unit(const UploadContext *context, const char *unit, const JournalEntry *name,
                        int64_t written)
{
    bool is_earlier = written < context->opened;
    /* A launcher outlives the trainers that it forks, and so says nothing of where they are. */
    bool is_running = outdated_is_being_saved(context, name) ||
                      (name->saver.pid && !job_has_ended(name->saver.pid, name->saver.started));
    if (!is_earlier && is_running && written >= name->round_began)
        return DOUBT_NONE;
    g_auto(LastSeen) seen = writes_last_seen(context, unit);
    int64_t stored = seen.entry ? saves_dir_summary(seen.entry).time : 0;
    bool is_overtaken = stored > MAX(name->save_time, upload_store_time(context, written));
    return is_overtaken || (is_earlier && !seen.is_known) ? DOUBT_UNKNOWN : DOUBT_ENDED;
}

/* A side file that is written now says nothing for the weights beside it. */
static Doubt doubt_file(const UploadContext *context, const char *unit, const JournalEntry *name,
                        const char *path)
{
    struct stat status;
    if (!upload_stat(context, path, &status) || S_ISDIR(status.st_mode))
        return doubt_unit(context, unit, name, name->last_write);
    g_auto(JournalEntry) file = journal_get(context->journal, path);
    return local_layer_is_open(context->local, path)
               ? DOUBT_NONE
               : doubt_unit(context, unit, name,
                            file_is_state(path) && file.written ? file.written : name->last_write);
}

/* A view may be made from any checkpoint of its run. */
static Doubt doubt_run(const UploadContext *context, const char *run)
{
    g_autoptr(GPtrArray) names = journal_children(context->journal, run);
    Doubt doubt = DOUBT_NONE;
    for (guint i = 0; i < names->len && doubt != DOUBT_UNKNOWN; i++) {
        g_autofree char *unit = path_join(run, names->pdata[i]);
        g_auto(JournalEntry) name = journal_get(context->journal, unit);
        struct stat status;
        if (!name.kind || name.kind == 1 + UNIT_LOOSE || !upload_stat(context, unit, &status))
            continue;
        Doubt own = doubt_unit(context, unit, &name, name.last_write);
        doubt = MAX(doubt, own);
    }
    return doubt;
}

static bool is_unlisted(const UploadContext *context, const char *path)
{
    g_auto(LastSeen) seen = writes_last_seen(context, path);
    return !seen.is_known;
}

static Scope find_scope(const UploadContext *context, const char *path, LookupUse use)
{
    for (const char *start = path; *start; start += strcspn(start, "/"), start += *start == '/') {
        g_autofree char *own = g_strndup(path, (size_t)(start - path) + strcspn(start, "/"));
        g_autofree char *folder = path_parent(own);
        g_auto(JournalEntry) name = journal_get(context->journal, own);
        struct stat status;
        bool is_local = upload_stat(context, own, &status);
        if (!is_local && (name.removed || name.rotated))
            return (Scope){g_steal_pointer(&folder), g_strdup(path_base_name(own)),
                           .doubt = DOUBT_NONE};
        if (!is_local && *start == '@')
            return (Scope){g_strdup(folder), NULL,
                           .doubt = use == USE_CONTENT ? doubt_run(context, folder) : DOUBT_NONE};
        if (!is_local && name.save_time && is_unlisted(context, own))
            return (Scope){g_steal_pointer(&folder), g_strdup(path_base_name(own)),
                           .is_stored = true};
        if (!is_local || !name.kind)
            continue;
        Doubt doubt = doubt_file(context, own, &name, path);
        if ((doubt == DOUBT_NONE || use != USE_CONTENT) && outdated_is_being_saved(context, &name))
            return (Scope){0};
        return (Scope){g_steal_pointer(&folder), g_strdup(path_base_name(own)), .doubt = doubt};
    }
    return (Scope){.folder = use == USE_LISTING ? g_strdup(path) : NULL};
}

static bool is_down(const UploadContext *context)
{
    gint64 failed = context->source->health->listings.failed;
    return failed && g_get_monotonic_time() - failed < OUTAGE_LASTS;
}

/* A store that is only slow must not be taken for one that has nothing newer. */
static Fallback choose_fallback(const UploadContext *context, const Scope *scope, LookupUse use,
                                Fallback given)
{
    Doubt doubt = scope->doubt;
    if (scope->is_stored || (use == USE_CONTENT && (doubt == DOUBT_UNKNOWN ||
                                                    (doubt == DOUBT_ENDED && !is_down(context)))))
        return FALLBACK_NEVER;
    bool waits = doubt == DOUBT_UNKNOWN && !context->source->health->listings.failed &&
                 given == FALLBACK_ON_STALL;
    return waits ? FALLBACK_AFTER_TIMEOUT : given;
}

static bool check_scope(UploadQueue *queue, const Scope *scope, LookupPlan plan, GError **error)
{
    g_autoptr(GError) failure = NULL;
    bool has_evicted = outdated_check_folder(queue, scope->folder, scope->unit, &plan, &failure);
    if (!error_is(failure, CKPT_ERROR_STALE)) {
        if (failure)
            error_propagate(error, &failure);
        return has_evicted;
    }
    source_expire(queue->context->source);
    plan.started = g_get_monotonic_time();
    return outdated_check_folder(queue, scope->folder, scope->unit, &plan, error) || has_evicted;
}

/* Only such a link is uploaded, so only of such a one can the store have a successor. */
static bool is_link_to_file(const UploadContext *context, const char *path)
{
    struct stat status;
    g_autoptr(UploadUnit) unit = upload_stat(context, path, &status) && S_ISLNK(status.st_mode)
                                     ? discover_locate(&context->discovery, path)
                                     : NULL;
    return unit && unit_find(unit, path);
}

static bool check_copies(UploadQueue *queue, const char *path, LookupUse use,
                         const LookupPlan *plan, GError **error)
{
    const UploadContext *context = queue->context;
    g_auto(Scope) scope = find_scope(context, path, use);
    if (!scope.folder)
        return false;
    g_autoptr(GError) failure = NULL;
    LookupPlan own = {.started = plan->started,
                      .fallback = choose_fallback(context, &scope, use, plan->fallback),
                      .allow_stale = plan->allow_stale};
    bool has_evicted = check_scope(queue, &scope, own, &failure);
    if (error_is(failure, CKPT_ERROR_WOULD_BLOCK))
        error_propagate(error, &failure);
    /* A name must be found even so, for a save to replace it. */
    if (plan->allow_stale ||
        !(error_is(failure, CKPT_ERROR_IO) || error_is(failure, CKPT_ERROR_DENIED)) ||
        !(use == USE_CONTENT || (use == USE_STATUS && is_link_to_file(context, path))))
        return has_evicted;
    /* A listing that came before the failure may have told more. */
    g_auto(Scope) now = find_scope(context, path, use);
    if (now.doubt == DOUBT_UNKNOWN)
        g_set_error(error, CKPT_ERROR, failure->code,
                    "%s: the store may have a newer save than the local copy, and cannot be asked; "
                    "try again, or mount with --allow-stale to use this one (%s)",
                    path, failure->message);
    else if (now.doubt == DOUBT_ENDED && use == USE_CONTENT)
        log_warning("%s: the store cannot be asked for a newer save, so the last known one is used",
                    path);
    return has_evicted;
}

/* Whether `path` is in a save that a node has made, or begun, under a name that it may use again.
 */
static bool is_in_save(const UploadContext *context, const char *path)
{
    if (!*path)
        return false;
    g_auto(JournalEntry) name = journal_get(context->journal, path);
    g_auto(LastSeen) seen = writes_last_seen(context, path);
    g_autofree char *above = path_parent(path);
    return name.kind ||
           (seen.entry && (seen.entry->origin || seen.entry->flags & ENTRY_RECORDED)) ||
           is_in_save(context, above);
}

/* The tree would go by an old listing after a stall, and that may lead to an earlier save. */
static bool await_listings(UploadQueue *queue, const char *path, const LookupPlan *plan,
                           GError **error)
{
    const UploadContext *context = queue->context;
    struct stat status;
    if (upload_stat(context, path, &status) || is_down(context) || !is_in_save(context, path))
        return false;
    g_auto(Scope) scope = {path_parent(path), .unit = g_strdup(path_base_name(path))};
    g_autoptr(GError) failure = NULL;
    LookupPlan own = {.started = plan->started, .allow_stale = plan->allow_stale};
    bool has_evicted = check_scope(queue, &scope, own, &failure);
    if (error_is(failure, CKPT_ERROR_WOULD_BLOCK))
        error_propagate(error, &failure);
    return has_evicted;
}

bool before_use_check(UploadQueue *queue, const char *path, LookupUse use, const LookupPlan *plan,
                      GError **error)
{
    g_autoptr(GError) failure = NULL;
    bool has_evicted = check_copies(queue, path, use, plan, &failure);
    if (!failure && use == USE_CONTENT)
        has_evicted |= await_listings(queue, path, plan, &failure);
    if (failure)
        error_propagate(error, &failure);
    return has_evicted;
}
