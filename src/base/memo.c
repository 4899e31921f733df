#include "base/memo.h"

#include "base/request.h"

/* Small values, such as the results of checks, have a budget that no large one can take. */
#define SMALL_COST 2048
#define SMALL_BUDGET ((size_t)16 << 20)
#define BUDGET ((size_t)64 << 20)
/* No value counts for more, so that the largest is not evicted by the next one that is built. */
#define MAX_COST (BUDGET / 4 * 3)
#define SLOT_COST 256

typedef struct {
    const MemoKind *kind;
    char *key;
    bool built;
    void *value; /* This and error never change once built is set. */
    GError *error;
    size_t cost;
    GList link; /* In its tier once built. */
} Slot;

typedef struct {
    GQueue lru; /* The head is evicted first. */
    size_t cost;
} MemoTier;

/* lock guards the rest, and is never held during a build or an unref. */
static GMutex lock;
static GCond finished;
static GHashTable *slots; /* Holds a reference to each Slot. */
static MemoTier small, large;

static MemoTier *tier_of(const Slot *slot)
{
    return slot->cost <= SMALL_COST ? &small : &large;
}

static guint slot_hash(const void *data)
{
    return g_str_hash(((const Slot *)data)->key);
}

static gboolean slot_equal(const void *a, const void *b)
{
    const Slot *one = a, *other = b;
    return one->kind == other->kind && g_str_equal(one->key, other->key);
}

static void slot_clear(void *data)
{
    Slot *slot = data;
    if (slot->value)
        slot->kind->unref(slot->value);
    g_clear_error(&slot->error);
    g_free(slot->key);
}

static void slot_unref(void *slot)
{
    g_atomic_rc_box_release_full(slot, slot_clear);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Slot, slot_unref)

/* Returns the evicted slots, to be released once the lock is dropped. */
static GSList *evict(MemoTier *tier, size_t budget)
{
    GSList *evicted = NULL;
    while (tier->cost > budget) {
        Slot *slot = g_queue_pop_head_link(&tier->lru)->data;
        tier->cost -= slot->cost;
        g_hash_table_remove(slots, slot);
        evicted = g_slist_prepend(evicted, slot);
    }
    return evicted;
}

static void build(Slot *slot, void *input)
{
    size_t cost = 0;
    GError *error = NULL;
    void *value = slot->kind->build(input, &cost, &error);
    GSList *evicted = NULL;

    g_mutex_lock(&lock);
    slot->value = value;
    slot->error = error;
    slot->built = true;
    if (value || error_is_permanent(error)) {
        cost = (value ? cost : strlen(error->message)) + strlen(slot->key) + SLOT_COST;
        slot->cost = MIN(cost, MAX_COST);
        MemoTier *tier = tier_of(slot);
        tier->cost += slot->cost;
        slot->link.data = slot;
        g_queue_push_tail_link(&tier->lru, &slot->link);
        evicted = evict(tier, tier == &small ? SMALL_BUDGET : BUDGET);
    } else {
        g_hash_table_remove(slots, slot);
        evicted = g_slist_prepend(evicted, slot);
    }
    g_cond_broadcast(&finished);
    g_mutex_unlock(&lock);
    g_slist_free_full(evicted, slot_unref);
}

/* Returns a reference to a built slot, or to a new one that the caller must build. */
static Slot *claim(const MemoKind *kind, const char *key, bool *is_new, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    if (!slots)
        slots = g_hash_table_new(slot_hash, slot_equal);
    Slot *slot = g_hash_table_lookup(slots, &(Slot){.kind = kind, .key = (char *)key});
    *is_new = !slot;
    if (!slot) {
        slot = g_atomic_rc_box_new0(Slot);
        slot->kind = kind;
        slot->key = g_strdup(key);
        g_hash_table_add(slots, slot);
    } else if (slot->built) {
        g_queue_unlink(&tier_of(slot)->lru, &slot->link);
        g_queue_push_tail_link(&tier_of(slot)->lru, &slot->link);
    }
    slot = g_atomic_rc_box_acquire(slot);
    while (!*is_new && !slot->built) {
        if (!context_wait(&finished, &lock, error)) {
            slot_unref(slot); /* Not the last reference: its builder has one. */
            return NULL;
        }
    }
    return slot;
}

void *memo_get(const MemoKind *kind, const char *key, void *input, GError **error)
{
    if (!key) {
        size_t cost = 0;
        return kind->build(input, &cost, error);
    }
    for (;;) {
        bool is_new = false;
        g_autoptr(Slot) slot = claim(kind, key, &is_new, error);
        if (!slot)
            return NULL;
        if (is_new)
            build(slot, input);
        if (slot->value)
            return kind->ref(slot->value);
        /* That another thread was non-blocking is no reason for this one to fail. */
        if (is_new || !error_is(slot->error, CKPT_ERROR_WOULD_BLOCK)) {
            g_propagate_error(error, g_error_copy(slot->error));
            return NULL;
        }
    }
}

bool memo_has(const MemoKind *kind, const char *key)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
    const Slot *slot =
        slots ? g_hash_table_lookup(slots, &(Slot){.kind = kind, .key = (char *)key}) : NULL;
    return slot && slot->built;
}

typedef struct {
    MemoCheck check;
    void *input;
} Check;

static void *build_check(void *input, G_GNUC_UNUSED size_t *cost, GError **error)
{
    const Check *check = input;
    return check->check(check->input, error) ? g_atomic_rc_box_new0(char) : NULL;
}

bool memo_check(MemoCheck check, const char *key, void *input, GError **error)
{
    static const MemoKind kind = {
        .build = build_check, .ref = g_atomic_rc_box_acquire, .unref = g_atomic_rc_box_release};
    void *passed = memo_get(&kind, key, &(Check){check, input}, error);
    if (!passed)
        return false;
    g_atomic_rc_box_release(passed);
    return true;
}

void memo_clear(void)
{
    g_mutex_lock(&lock);
    GSList *evicted = g_slist_concat(evict(&small, 0), evict(&large, 0));
    g_mutex_unlock(&lock);
    g_slist_free_full(evicted, slot_unref);
}
