#include "source/listing_cache.h"

#include "base/log.h"
#include "base/path.h"
#include "base/request.h"
#include "source/list_ahead.h"
#include "store/local/dir.h"

#define BUDGET ((size_t)24 << 20)
#define LISTING_THREADS 32
/* Longer than the longest pause between two tries. */
#define LAST_CHANCE (2500 * G_TIME_SPAN_MILLISECOND)

/* Listing ahead of a walk: how far at once, and how long the walk waits for it. */
#define AHEAD_PAGES 8
#define AHEAD_TIME G_TIME_SPAN_SECOND
#define AHEAD_WAIT (3 * G_TIME_SPAN_SECOND)
#define LEAST_AGE_AHEAD (500 * G_TIME_SPAN_MILLISECOND)
/*
 * A page costs this much credit. A listing that came ahead earns as much when it is used, and one
 * that a walk has to ask for earns 1. So pages that nobody needs add a quarter at most.
 */
#define PAGE_PRICE 4
#define MAX_CREDIT (3 * AHEAD_PAGES * PAGE_PRICE)

typedef struct {
    char *id;
    Listing *listing;               /* The last good one, or NULL. */
    gint64 asked;                   /* When the request for it was made. */
    char stamp[LOCAL_VERSION_SIZE]; /* A local folder's own version at that time. */
    GError *failure;                /* Of the last request, if it failed. */
    gint64 tried, failed;           /* When that was made, and when it ended. */
    gint64 refused;                 /* When the failure was last passed on. */
    gint64 pending;                 /* When the request in flight was made, or 0. */
    bool came_ahead;                /* The listing did, and has not been used. */
    gint64 began_ahead;             /* When listing ahead last began with this folder. */
    unsigned users;
    GList link;
} Slot;

struct ListingCache {
    Dir *top, *store;
    char *path;
    gint64 max_age;
    Service *service;
    GThreadPool *pool, *ahead_pool;
    GMutex lock; /* Guards the fields below and every Slot. Never held while a store is asked. */
    GCond answered;
    GHashTable *slots; /* A folder's id -> Slot. */
    GQueue lru;
    size_t cost;
    gint64 expired; /* No listing that was asked for until then is fresh. */
    gint64 ahead;   /* When the listing ahead that is under way began, or 0. */
    char *large;    /* The last walk's root that was too large to list at once, or NULL. */
    int credit;
};

typedef struct {
    Dir base;
    ListingCache *cache;
    Lookup *lookup;
    Dir *inner;
} ListedDir;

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

static Slot *use_slot(ListingCache *cache, const char *id)
{
    Slot *slot = g_hash_table_lookup(cache->slots, id);
    if (!slot) {
        slot = g_new0(Slot, 1);
        slot->id = g_strdup(id);
        slot->link.data = slot;
        g_hash_table_insert(cache->slots, slot->id, slot);
        cache->cost += slot_cost(slot);
    } else if (slot->users == 0) {
        g_queue_unlink(&cache->lru, &slot->link);
    }
    slot->users++;
    return slot;
}

static void release_slot(ListingCache *cache, Slot *slot)
{
    if (--slot->users == 0)
        g_queue_push_tail_link(&cache->lru, &slot->link);
    while (cache->cost > BUDGET && cache->lru.length > 1) {
        Slot *oldest = g_queue_pop_head_link(&cache->lru)->data;
        cache->cost -= slot_cost(oldest);
        g_hash_table_remove(cache->slots, oldest->id);
    }
}

static void keep_listing(ListingCache *cache, Slot *slot, Listing *listing, gint64 asked)
{
    cache->cost -= slot_cost(slot);
    listing_unref(slot->listing);
    slot->listing = listing_ref(listing);
    slot->asked = asked;
    slot->came_ahead = false;
    cache->cost += slot_cost(slot);
}

static bool is_fresh(const ListingCache *cache, const Slot *slot, const LookupPlan *plan)
{
    return slot->listing && slot->asked >= plan->started - (plan->is_retry ? 0 : cache->max_age) &&
           (slot->asked > cache->expired || (cache->top->local && plan->skip_revalidation));
}

/* One stat shows at once that a name came or went; only sizes and times wait for the age. */
static Listing *list_local(ListedDir *dir, GError **error)
{
    ListingCache *cache = dir->cache;
    struct stat status = {0};
    char stamp[LOCAL_VERSION_SIZE];
    stat(dir->base.name, &status);
    local_version(&status, stamp);

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cache->lock);
    Slot *slot = use_slot(cache, dir->base.id);
    Listing *listing = NULL;
    const LookupPlan *plan = &dir->lookup->plan;
    if (is_fresh(cache, slot, plan) &&
        (plan->skip_revalidation || g_str_equal(stamp, slot->stamp))) {
        listing = listing_ref(slot->listing);
    } else {
        gint64 expired = cache->expired;
        g_mutex_unlock(&cache->lock);
        listing = dir_list(dir->inner, error);
        g_mutex_lock(&cache->lock);
        /* Aged from its end, or a huge folder would be out of date as soon as it is listed. */
        if (listing && cache->expired == expired) {
            keep_listing(cache, slot, listing, g_get_monotonic_time());
            memcpy(slot->stamp, stamp, sizeof stamp);
        }
    }
    release_slot(cache, slot);
    return listing;
}

static void run_refresh(void *task, void *data)
{
    g_autofree Refresh *refresh = task;
    g_autoptr(Dir) inner = refresh->inner;
    ListingCache *cache = data;
    GError *failure = NULL;
    g_autoptr(Listing) listing = dir_list(inner, &failure);

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cache->lock);
    Slot *slot = refresh->slot;
    if (listing)
        keep_listing(cache, slot, listing, slot->pending);
    gint64 now = g_get_monotonic_time();
    if (error_is(failure, CKPT_ERROR_IO))
        cache->service->failed = now;
    else
        service_note_progress(cache->service, now);
    /* A long listing that is still under way says nothing against a store that has just answered.
     */
    cache->service->busy = false;
    g_clear_error(&slot->failure);
    slot->failure = failure;
    slot->tried = slot->pending;
    slot->failed = now;
    slot->pending = 0;
    release_slot(cache, slot);
    g_cond_broadcast(&cache->answered);
}

static void start_refresh(ListingCache *cache, Dir *inner, Slot *slot)
{
    slot->pending = g_get_monotonic_time();
    slot->users++;
    if (!cache->service->busy)
        service_note_start(cache->service, slot->pending);
    Refresh *refresh = g_new(Refresh, 1);
    *refresh = (Refresh){slot, dir_ref(inner)};
    g_thread_pool_push(cache->pool, refresh, NULL);
}

/* The answer for a folder whose store has failed or stalled. */
static Listing *fall_back(const ListedDir *dir, Slot *slot, GError **error)
{
    Lookup *lookup = dir->lookup;
    bool is_gone = error_is(slot->failure, CKPT_ERROR_STALE);
    if (lookup->plan.allow_stale && !is_gone) {
        lookup->gaps |= GAP_ALLOWED;
        log_warning("%s: cannot be listed now; going by what was last seen (--allow-stale)",
                    dir->base.name);
        return slot->listing ? listing_ref(slot->listing) : listing_finish(listing_new());
    }
    if (lookup->plan.fallback != FALLBACK_NEVER && !is_gone) {
        lookup->gaps |= GAP_STALE;
        if (slot->listing)
            return listing_ref(slot->listing);
        if (!slot->failure && !dir->cache->service->failed)
            lookup->gaps |= GAP_UNLISTED;
    }
    if (!slot->failure)
        return fail_null(error, CKPT_ERROR_IO, "%s: the store does not answer", dir->base.name);
    slot->refused = g_get_monotonic_time();
    g_propagate_error(error, g_error_copy(slot->failure));
    return NULL;
}

/*
 * A lookup that joined a request late, or follows its failure as the kernel's repeats do, gets a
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

static bool has_stalled(const ListingCache *cache, const Slot *slot)
{
    gint64 now = g_get_monotonic_time();
    return now - slot->pending > STALL_TIME || service_is_stalled(cache->service, now);
}

/* Tries for a newer listing than a fresh one, for as long as the store answers. */
static bool await_newer(ListedDir *dir, Slot *slot, GError **error)
{
    ListingCache *cache = dir->cache;
    gint64 since = dir->lookup->plan.wanted_since;
    while (slot->asked < since && slot->tried < since) {
        if (!slot->pending)
            start_refresh(cache, dir->inner, slot);
        if (has_stalled(cache, slot))
            break;
        context_get()->blocked_on = cache;
        if (!context_wait(&cache->answered, &cache->lock, error))
            return false;
    }
    return true;
}

static Listing *peek_for_ahead(const char *id, void *data)
{
    return listing_cache_peek(data, id);
}

/* Only where it is surely newer than what the folder's own requests have given or will give. */
static void keep_from_ahead(const char *id, Listing *listing, void *data)
{
    ListingCache *cache = data;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cache->lock);
    Slot *slot = use_slot(cache, id);
    if (!slot->pending && !slot->failure && slot->failed <= listing->asked) {
        keep_listing(cache, slot, listing, listing->asked);
        slot->came_ahead = true;
    }
    release_slot(cache, slot);
    g_cond_broadcast(&cache->answered);
}

static void run_ahead(void *task, void *data)
{
    g_autofree ListAhead *ahead = task;
    g_autofree char *root = (char *)ahead->root, *from = (char *)ahead->range.from;
    ListingCache *cache = data;
    unsigned pages = list_ahead(ahead);

    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cache->lock);
    cache->credit -= (int)pages * PAGE_PRICE;
    cache->ahead = 0;
    if (!ahead->range.is_whole && !*from) {
        g_free(cache->large);
        cache->large = g_steal_pointer(&root);
    }
    g_cond_broadcast(&cache->answered);
}

/* From the root's start, as a walk may go in any order; in a large root, from the folder on. */
static void start_ahead(ListingCache *cache, Slot *slot, const char *root, const char *path)
{
    gint64 now = g_get_monotonic_time();
    bool is_large = g_strcmp0(cache->large, root) == 0;
    ListAhead ahead = {.store = cache->store,
                       .root = g_strdup(root),
                       .range = {g_strdup(is_large ? path_within(path, root) : ""), AHEAD_PAGES,
                                 .deadline = now + MIN(cache->max_age / 4, AHEAD_TIME)},
                       .asked = now,
                       .expires = now + cache->max_age,
                       .peek = peek_for_ahead,
                       .keep = keep_from_ahead,
                       .data = cache};
    cache->ahead = slot->began_ahead = now;
    g_thread_pool_push(cache->ahead_pool, g_memdup2(&ahead, sizeof ahead), NULL);
}

static void earn(ListingCache *cache, int credit)
{
    cache->credit = MIN(cache->credit + credit, MAX_CREDIT);
}

/* For a walk, waits a while for the folder to come with many others. It need not. */
static bool await_ahead(ListedDir *dir, Slot *slot, GError **error)
{
    ListingCache *cache = dir->cache;
    const LookupPlan *plan = &dir->lookup->plan;
    if (!plan->walk_at || plan->is_retry || !cache->ahead_pool || is_fresh(cache, slot, plan))
        return true;
    const char *path = path_within(dir->base.name, cache->top->name);
    const char *root = path_within(plan->walk_root, cache->path);
    g_autofree char *in_tree = path ? path_join(cache->path, path) : NULL;
    root = root ? root : "";
    if (!path || !path_within(in_tree, plan->walk_at) || !path_within(path, root))
        return true;
    gint64 now = g_get_monotonic_time();
    if (slot->pending || slot->failure || cache->service->failed ||
        service_is_stalled(cache->service, now))
        return true;
    if (!cache->ahead && cache->credit >= AHEAD_PAGES * PAGE_PRICE &&
        (!slot->began_ahead || now - slot->began_ahead > cache->max_age))
        start_ahead(cache, slot, root, path);
    while (!is_fresh(cache, slot, plan) && cache->ahead &&
           g_get_monotonic_time() - cache->ahead < AHEAD_WAIT) {
        context_get()->blocked_on = cache;
        if (!context_wait(&cache->answered, &cache->lock, error))
            return false;
    }
    earn(cache, !is_fresh(cache, slot, plan));
    return true;
}

static Listing *await_listing(ListedDir *dir, Slot *slot, GError **error)
{
    ListingCache *cache = dir->cache;
    const LookupPlan *plan = &dir->lookup->plan;
    /* --allow-stale takes a folder for empty only once a request for it has really failed. */
    bool may_fall_back = plan->allow_stale || plan->fallback == FALLBACK_AFTER_TIMEOUT
                             ? slot->listing || slot->failure
                             : plan->fallback == FALLBACK_ON_STALL;
    while (!is_fresh(cache, slot, plan)) {
        if (has_failed_for(slot, plan->started, g_get_monotonic_time()))
            return fall_back(dir, slot, error);
        if (!slot->pending)
            start_refresh(cache, dir->inner, slot);
        if (may_fall_back && has_stalled(cache, slot))
            return fall_back(dir, slot, error);
        context_get()->blocked_on = cache;
        if (!context_wait(&cache->answered, &cache->lock, error))
            return NULL;
    }
    return await_newer(dir, slot, error) ? listing_ref(slot->listing) : NULL;
}

static Listing *listed_list(Dir *self, GError **error)
{
    ListedDir *dir = (ListedDir *)self;
    if (self->local)
        return list_local(dir, error);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&dir->cache->lock);
    Slot *slot = use_slot(dir->cache, self->id);
    Listing *listing = await_ahead(dir, slot, error) ? await_listing(dir, slot, error) : NULL;
    if (listing && slot->came_ahead)
        earn(dir->cache, PAGE_PRICE);
    slot->came_ahead &= !listing;
    release_slot(dir->cache, slot);
    return listing;
}

static Dir *wrap(ListingCache *cache, Lookup *lookup, Dir *inner);

static Dir *listed_open_dir(Dir *self, const Entry *entry)
{
    ListedDir *dir = (ListedDir *)self;
    return wrap(dir->cache, dir->lookup, dir_open_dir(dir->inner, entry));
}

static Blob *listed_open_blob(Dir *self, const Entry *entry, GError **error)
{
    return dir_open_blob(((ListedDir *)self)->inner, entry, error);
}

static void listed_destroy(Dir *self)
{
    dir_unref(((ListedDir *)self)->inner);
    lookup_unref(((ListedDir *)self)->lookup);
}

/* Takes `inner`. */
static Dir *wrap(ListingCache *cache, Lookup *lookup, Dir *inner)
{
    static const DirOps ops = {.list = listed_list,
                               .open_dir = listed_open_dir,
                               .open_blob = listed_open_blob,
                               .destroy = listed_destroy};
    ListedDir *dir = dir_new(sizeof *dir, &ops, inner->name, inner->id);
    dir->base.local = inner->local;
    dir->cache = cache;
    dir->lookup = lookup_ref(lookup);
    dir->inner = inner;
    return &dir->base;
}

Dir *listing_cache_open(ListingCache *cache, Lookup *lookup)
{
    return wrap(cache, lookup, dir_ref(cache->top));
}

Listing *listing_cache_peek(ListingCache *cache, const char *id)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cache->lock);
    const Slot *slot = g_hash_table_lookup(cache->slots, id);
    return slot && slot->listing ? listing_ref(slot->listing) : NULL;
}

void listing_cache_expire(ListingCache *cache)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cache->lock);
    cache->expired = g_get_monotonic_time();
}

bool listing_cache_check(ListingCache *cache, bool waits, GError **error)
{
    g_autoptr(Lookup) lookup = lookup_new(&(LookupPlan){.started = g_get_monotonic_time()});
    g_autoptr(Dir) top = listing_cache_open(cache, lookup);
    if (top->local) {
        g_autoptr(Listing) listing = dir_list(top, error);
        return listing != NULL;
    }
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&cache->lock);
    Slot *slot = use_slot(cache, top->id);
    if (!slot->pending && (slot->failure || !is_fresh(cache, slot, &lookup->plan)))
        start_refresh(cache, cache->top, slot);
    bool may_wait = true;
    gint64 asked = slot->pending;
    while (may_wait && asked && slot->pending == asked &&
           (waits || g_get_monotonic_time() - asked < STALL_TIME))
        may_wait = context_wait(&cache->answered, &cache->lock, error);
    bool answers = may_wait && !slot->failure && (!asked || slot->pending != asked);
    if (may_wait && slot->failure)
        g_propagate_error(error, g_error_copy(slot->failure));
    release_slot(cache, slot);
    return answers;
}

ListingCache *listing_cache_new(Dir *top, Dir *store, const char *path, gint64 max_age,
                                Service *service)
{
    ListingCache *cache = g_new0(ListingCache, 1);
    cache->top = dir_ref(top);
    cache->store = dir_ref(store);
    cache->path = g_strdup(path);
    cache->max_age = max_age;
    cache->credit = MAX_CREDIT;
    if (list_ahead_is_possible(store) && max_age >= LEAST_AGE_AHEAD)
        cache->ahead_pool = g_thread_pool_new(run_ahead, cache, 1, FALSE, NULL);
    cache->service = service;
    cache->pool = g_thread_pool_new(run_refresh, cache, LISTING_THREADS, FALSE, NULL);
    g_mutex_init(&cache->lock);
    g_cond_init(&cache->answered);
    cache->slots = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, slot_free);
    return cache;
}

void listing_cache_free(ListingCache *cache)
{
    if (cache->ahead_pool)
        g_thread_pool_free(cache->ahead_pool, FALSE, TRUE);
    g_thread_pool_free(cache->pool, FALSE, TRUE);
    g_hash_table_unref(cache->slots);
    g_cond_clear(&cache->answered);
    g_mutex_clear(&cache->lock);
    dir_unref(cache->top);
    dir_unref(cache->store);
    g_free(cache->path);
    g_free(cache->large);
    g_free(cache);
}
