#include "source/listing_cache.h"

#include "base/log.h"
#include "base/request.h"
#include "store/local/dir.h"

#define BUDGET ((size_t)24 << 20)
#define LISTING_THREADS 32
/* A store that has been silent for this long is not waited for when something else will do. */
#define PATIENCE (2 * G_TIME_SPAN_SECOND)
/* What is asked this close to a request, or to its failure, is part of the same wait. */
#define SAME_WAIT G_TIME_SPAN_SECOND
/* Longer than the longest pause between two tries. */
#define LAST_CHANCE (2500 * G_TIME_SPAN_MILLISECOND)

typedef struct {
    char *id;
    Listing *listing;               /* The last good one, or NULL. */
    gint64 asked;                   /* When the request for it was made. */
    char stamp[LOCAL_VERSION_SIZE]; /* A local folder's own version at that time. */
    GError *failure;                /* Of the last request, if it failed. */
    gint64 tried, failed;           /* When that was made, and when it ended. */
    gint64 refused;                 /* When the failure was last passed on. */
    gint64 pending;                 /* When the request in flight was made, or 0. */
    unsigned users;
    GList link;
} Slot;

struct ListingCache {
    Dir *top;
    gint64 fresh_for;
    bool allow_stale;
    GThreadPool *pool;
    GMutex lock; /* Guards the fields below and every Slot. Never held while a store is asked. */
    GCond answered;
    GHashTable *slots; /* A folder's id -> Slot. */
    GQueue lru;
    size_t cost;
    gint64 expired;      /* No listing that was asked for until then is fresh. */
    gint64 silent_since; /* When the store was first asked after its last answer, or 0. */
    bool is_down;        /* The last request that ended had run out of time. */
};

typedef struct {
    Dir base;
    ListingCache *watch;
    Dir *inner;
} WatchedDir;

typedef struct {
    Slot *slot;
    Dir *inner;
} Refresh;

static size_t slot_cost(const Slot *slot)
{
    return 512 + (slot->listing ? listing_cost(slot->listing) : 0);
}

static void slot_free(void *data)
{
    Slot *slot = data;
    g_free(slot->id);
    listing_unref(slot->listing);
    g_clear_error(&slot->failure);
    g_free(slot);
}

static Slot *use_slot(ListingCache *watch, const char *id)
{
    Slot *slot = g_hash_table_lookup(watch->slots, id);
    if (!slot) {
        slot = g_new0(Slot, 1);
        slot->id = g_strdup(id);
        slot->link.data = slot;
        g_hash_table_insert(watch->slots, slot->id, slot);
        watch->cost += slot_cost(slot);
    } else if (slot->users == 0) {
        g_queue_unlink(&watch->lru, &slot->link);
    }
    slot->users++;
    return slot;
}

static void release_slot(ListingCache *watch, Slot *slot)
{
    if (--slot->users == 0)
        g_queue_push_tail_link(&watch->lru, &slot->link);
    while (watch->cost > BUDGET && watch->lru.length > 1) {
        Slot *oldest = g_queue_pop_head_link(&watch->lru)->data;
        watch->cost -= slot_cost(oldest);
        g_hash_table_remove(watch->slots, oldest->id);
    }
}

static void keep_listing(ListingCache *watch, Slot *slot, Listing *listing, gint64 asked)
{
    watch->cost -= slot_cost(slot);
    listing_unref(slot->listing);
    slot->listing = listing_ref(listing);
    slot->asked = asked;
    watch->cost += slot_cost(slot);
}

static gint64 inquiry_start(void)
{
    const Lookup *lookup = context_get()->lookup;
    return lookup ? lookup->started : g_get_monotonic_time();
}

static bool skip_revalidation(const ListingCache *watch)
{
    const Lookup *lookup = context_get()->lookup;
    return watch->top->local && lookup && lookup->skip_revalidation;
}

/* Measured from the inquiry's start, so that a slow inquiry does not list a folder twice. */
static bool is_fresh(const ListingCache *watch, const Slot *slot, gint64 started)
{
    const Lookup *lookup = context_get()->lookup;
    gint64 age = lookup && lookup->is_retry ? 0 : watch->fresh_for;
    return slot->listing && slot->asked >= started - age &&
           (slot->asked > watch->expired || skip_revalidation(watch));
}

/* One stat shows at once that a name came or went; only sizes and times wait for the age. */
static Listing *list_local(WatchedDir *dir, GError **error)
{
    ListingCache *watch = dir->watch;
    struct stat status = {0};
    char stamp[LOCAL_VERSION_SIZE];
    stat(dir->base.name, &status);
    local_version(&status, stamp);

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&watch->lock);
    Slot *slot = use_slot(watch, dir->base.id);
    Listing *listing = NULL;
    if (is_fresh(watch, slot, inquiry_start()) &&
        (skip_revalidation(watch) || g_str_equal(stamp, slot->stamp))) {
        listing = listing_ref(slot->listing);
    } else {
        gint64 expired = watch->expired;
        g_mutex_unlock(&watch->lock);
        listing = dir_list(dir->inner, error);
        g_mutex_lock(&watch->lock);
        /* Aged from its end, or a huge folder would be out of date as soon as it is listed. */
        if (listing && watch->expired == expired) {
            keep_listing(watch, slot, listing, g_get_monotonic_time());
            memcpy(slot->stamp, stamp, sizeof stamp);
        }
    }
    release_slot(watch, slot);
    return listing;
}

static void run_refresh(void *task, void *data)
{
    g_autofree Refresh *refresh = task;
    g_autoptr(Dir) inner = refresh->inner;
    ListingCache *watch = data;
    GError *failure = NULL;
    g_autoptr(Listing) listing = dir_list(inner, &failure);

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&watch->lock);
    Slot *slot = refresh->slot;
    if (listing)
        keep_listing(watch, slot, listing, slot->pending);
    watch->is_down = error_is(failure, CKPT_ERROR_IO);
    if (!watch->is_down)
        watch->silent_since = 0;
    g_clear_error(&slot->failure);
    slot->failure = failure;
    slot->tried = slot->pending;
    slot->failed = g_get_monotonic_time();
    slot->pending = 0;
    release_slot(watch, slot);
    g_cond_broadcast(&watch->answered);
}

static void start_refresh(WatchedDir *dir, Slot *slot)
{
    ListingCache *watch = dir->watch;
    slot->pending = g_get_monotonic_time();
    slot->users++;
    if (!watch->silent_since)
        watch->silent_since = slot->pending;
    Refresh *refresh = g_new(Refresh, 1);
    *refresh = (Refresh){slot, dir_ref(dir->inner)};
    g_thread_pool_push(watch->pool, refresh, NULL);
}

/* The answer for a folder whose store has failed or is silent. */
static Listing *make_do(const WatchedDir *dir, Slot *slot, GError **error)
{
    Lookup *lookup = context_get()->lookup;
    bool is_lenient = lookup && lookup->lenient;
    bool is_gone = error_is(slot->failure, CKPT_ERROR_STALE);
    if (dir->watch->allow_stale && !is_gone) {
        log_warning("%s: cannot be listed now; going by what was last seen (--allow-stale)",
                    dir->base.name);
        return slot->listing ? listing_ref(slot->listing) : listing_finish(listing_new());
    }
    if (is_lenient && !is_gone) {
        lookup->degraded = true;
        if (slot->listing)
            return listing_ref(slot->listing);
        if (!slot->failure && !dir->watch->is_down)
            lookup->blind = true;
    }
    if (!slot->failure)
        return fail_null(error, CKPT_ERROR_IO, "%s: the store does not answer", dir->base.name);
    slot->refused = g_get_monotonic_time();
    g_propagate_error(error, g_error_copy(slot->failure));
    return NULL;
}

/*
 * An inquiry that joined a request late, or follows its failure as the kernel's repeats do, gets a
 * try of its own but not a second timeout.
 */
static bool has_failed_for(const Slot *slot, gint64 started, gint64 now)
{
    if (!error_is(slot->failure, CKPT_ERROR_IO))
        return slot->failure && slot->failed >= started;
    if (slot->failed >= started && slot->tried >= started - SAME_WAIT)
        return true;
    return started - MAX(slot->failed, slot->refused) < SAME_WAIT &&
           now - MAX(started, slot->failed) > LAST_CHANCE;
}

static Listing *await_listing(WatchedDir *dir, Slot *slot, GError **error)
{
    ListingCache *watch = dir->watch;
    const Lookup *lookup = context_get()->lookup;
    gint64 started = inquiry_start();
    /* --allow-stale takes a folder for empty only once a request for it has really failed. */
    bool can_make_do =
        watch->allow_stale ? slot->listing || slot->failure : lookup && lookup->lenient;
    while (!is_fresh(watch, slot, started)) {
        if (has_failed_for(slot, started, g_get_monotonic_time()))
            return make_do(dir, slot, error);
        if (!slot->pending)
            start_refresh(dir, slot);
        gint64 now = g_get_monotonic_time();
        gint64 since =
            watch->silent_since ? MIN(watch->silent_since, slot->pending) : slot->pending;
        if (can_make_do && now - since > PATIENCE)
            return make_do(dir, slot, error);
        context_get()->blocked_on = watch;
        if (!context_wait(&watch->answered, &watch->lock, error))
            return NULL;
    }
    return listing_ref(slot->listing);
}

static Listing *watched_list(Dir *self, GError **error)
{
    WatchedDir *dir = (WatchedDir *)self;
    if (self->local)
        return list_local(dir, error);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&dir->watch->lock);
    Slot *slot = use_slot(dir->watch, self->id);
    Listing *listing = await_listing(dir, slot, error);
    release_slot(dir->watch, slot);
    return listing;
}

static Dir *wrap(ListingCache *watch, Dir *inner);

static Dir *watched_open_dir(Dir *self, const Entry *entry)
{
    WatchedDir *dir = (WatchedDir *)self;
    return wrap(dir->watch, dir_open_dir(dir->inner, entry));
}

static Blob *watched_open_blob(Dir *self, const Entry *entry, GError **error)
{
    return dir_open_blob(((WatchedDir *)self)->inner, entry, error);
}

static void watched_destroy(Dir *self)
{
    dir_unref(((WatchedDir *)self)->inner);
}

/* Takes `inner`. */
static Dir *wrap(ListingCache *watch, Dir *inner)
{
    static const DirOps ops = {.list = watched_list,
                               .open_dir = watched_open_dir,
                               .open_blob = watched_open_blob,
                               .destroy = watched_destroy};
    WatchedDir *dir = dir_new(sizeof *dir, &ops, inner->name, inner->id);
    dir->base.local = inner->local;
    dir->watch = watch;
    dir->inner = inner;
    return &dir->base;
}

Dir *listing_cache_open(ListingCache *watch)
{
    return wrap(watch, dir_ref(watch->top));
}

void listing_cache_expire(ListingCache *watch)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&watch->lock);
    watch->expired = g_get_monotonic_time();
}

bool listing_cache_check(ListingCache *watch, bool is_patient, GError **error)
{
    g_autoptr(Dir) top = listing_cache_open(watch);
    if (top->local) {
        g_autoptr(Listing) listing = dir_list(top, error);
        return listing != NULL;
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&watch->lock);
    Slot *slot = use_slot(watch, top->id);
    if (!slot->pending && (slot->failure || !is_fresh(watch, slot, g_get_monotonic_time())))
        start_refresh((WatchedDir *)top, slot);
    bool may_wait = true;
    gint64 asked = slot->pending;
    while (may_wait && asked && slot->pending == asked &&
           (is_patient || g_get_monotonic_time() - asked < PATIENCE))
        may_wait = context_wait(&watch->answered, &watch->lock, error);
    bool answers = may_wait && !slot->failure && (!asked || slot->pending != asked);
    if (may_wait && slot->failure)
        g_propagate_error(error, g_error_copy(slot->failure));
    release_slot(watch, slot);
    return answers;
}

ListingCache *listing_cache_new(Dir *top, gint64 fresh_for, bool allow_stale)
{
    ListingCache *watch = g_new0(ListingCache, 1);
    watch->top = dir_ref(top);
    watch->fresh_for = fresh_for;
    watch->allow_stale = allow_stale;
    watch->pool = g_thread_pool_new(run_refresh, watch, LISTING_THREADS, FALSE, NULL);
    g_mutex_init(&watch->lock);
    g_cond_init(&watch->answered);
    watch->slots = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, slot_free);
    return watch;
}

void listing_cache_free(ListingCache *watch)
{
    g_thread_pool_free(watch->pool, FALSE, TRUE);
    g_hash_table_unref(watch->slots);
    g_cond_clear(&watch->answered);
    g_mutex_clear(&watch->lock);
    dir_unref(watch->top);
    g_free(watch);
}
