#include "fuse/alias/holds.h"

#include "fuse/alias/load.h"

#include <stdatomic.h>

/* A load is over when it has neither opened nor read a file for this long... */
#define IDLE (10 * G_TIME_SPAN_SECOND)
/* ...but it may come back this much later for tensors that it lacks, having built its model. */
#define PAUSE (2 * G_TIME_SPAN_MINUTE)
/* Once it has closed its tensors for this long, it may well be over, and is shown the link as it
 * is. */
#define QUIET (2 * G_TIME_SPAN_SECOND)
/* A load that begins 15 s after a move gets the new target. We hear of it up to --refresh late. */
#define LONGEST_DELAY (14 * G_TIME_SPAN_SECOND)

struct Hold {
    Process process;
    char *link, *target;
    Load *load;
    guint64 round;    /* Ranks that load together have the same number. Later loads have higher. */
    gint64 confirmed; /* When the link was last seen to lead to the target. */
    pid_t thread;     /* That opened the last file. */
    bool has_saved, is_removed;
    _Atomic gint64 used;
    atomic_uint open_files;
};

struct Holds {
    gint64 delay;
    GMutex lock;    /* Guards the fields below, and what is not atomic in each Hold. */
    GPtrArray *all; /* Hold. An open file has a reference too. */
    guint64 rounds;
};

static void hold_clear(void *data)
{
    Hold *hold = data;
    g_free(hold->link);
    g_free(hold->target);
    load_free(hold->load);
}

static void hold_unref(void *hold)
{
    g_atomic_rc_box_release_full(hold, hold_clear);
}

Holds *holds_new(double refresh)
{
    Holds *holds = g_new0(Holds, 1);
    holds->delay = (gint64)MAX(LONGEST_DELAY - refresh * G_TIME_SPAN_SECOND, G_TIME_SPAN_SECOND);
    g_mutex_init(&holds->lock);
    holds->all = g_ptr_array_new_with_free_func(hold_unref);
    return holds;
}

void holds_free(Holds *holds)
{
    g_ptr_array_unref(holds->all);
    g_mutex_clear(&holds->lock);
    g_free(holds);
}

static bool is_loading(const Hold *hold, gint64 now)
{
    return now - hold->used < IDLE && !hold->has_saved;
}

/* Whether the link stands still for the process. If not, its opens may still be led back. */
static bool stands(const Hold *hold, gint64 now)
{
    return hold && is_loading(hold, now) && !hold->is_removed &&
           (hold->open_files || !load_has_tensors(hold->load) || now - hold->used < QUIET);
}

/* The process's own hold, or NULL. On the way, it drops old holds and confirms current ones. */
static Hold *find(Holds *holds, const AliasUse *use)
{
    Hold *own = NULL;
    for (guint i = holds->all->len; i-- > 0;) {
        Hold *hold = holds->all->pdata[i];
        if (use->now - hold->used > PAUSE && !hold->open_files) {
            g_ptr_array_remove_index_fast(holds->all, i);
        } else if (g_str_equal(hold->link, use->link)) {
            if (g_str_equal(hold->target, use->current)) {
                hold->confirmed = MAX(hold->confirmed, use->now);
                hold->is_removed = false;
            }
            if (hold->process.id == use->process.id &&
                hold->process.started == use->process.started)
                own = hold;
        }
    }
    return own;
}

/* The rank that has gone furthest, if it has begun a load which this process has not. */
static const Hold *find_leader(const Holds *holds, const AliasUse *use, const Hold *own)
{
    const Hold *leader = own;
    for (guint i = 0; i < holds->all->len; i++) {
        const Hold *hold = holds->all->pdata[i];
        if ((!leader || hold->round > leader->round) && g_str_equal(hold->link, use->link) &&
            is_loading(hold, use->now) && !hold->is_removed &&
            process_is_peer(&use->process, &hold->process, hold->confirmed))
            leader = hold;
    }
    return leader == own ? NULL : leader;
}

static bool is_same_load(const Hold *own, const AliasUse *use, bool should_move)
{
    gint64 idle = use->now - own->used;
    if (!load_has(own->load, use->name))
        return idle < IDLE || (idle < PAUSE && (own->open_files || load_is_tensor_file(use->name)));
    return is_loading(own, use->now) && !load_restarts(own->load, use->name) &&
           (stands(own, use->now) || !load_began_with(own->load, use->name)) &&
           !(should_move && load_may_restart(own->load, use->name, use->now));
}

typedef struct {
    Hold *own;          /* May be NULL. */
    const Hold *model;  /* Whose target it gets; NULL for the current one. */
    const char *target; /* Borrowed. */
    bool is_new_load;
} Decision;

static Decision decide(Holds *holds, const AliasUse *use)
{
    Decision decision = {.own = find(holds, use)};
    const Hold *own = decision.own;
    if (use->name) {
        const Hold *leader = find_leader(holds, use, own);
        bool is_due = own && (own->is_removed || use->now - own->confirmed >= holds->delay);
        decision.is_new_load = !own || !is_same_load(own, use, is_due || leader);
        decision.model = !decision.is_new_load              ? own
                         : leader                           ? leader
                         : stands(own, use->now) && !is_due ? own
                                                            : NULL;
    } else {
        decision.model = stands(own, use->now) ? own : NULL;
    }
    decision.target = decision.model ? decision.model->target : use->current;
    return decision;
}

static void count_open(Holds *holds, const AliasUse *use, const Decision *decision)
{
    Hold *hold = decision->own;
    const Hold *model = decision->model;
    if (!hold || decision->is_new_load) {
        hold = g_atomic_rc_box_new0(Hold);
        hold->process = use->process;
        hold->link = g_strdup(use->link);
        hold->target = g_strdup(decision->target);
        hold->load = load_new();
        hold->round = model && model != decision->own ? model->round : ++holds->rounds;
        hold->confirmed = model ? model->confirmed : use->now;
        g_ptr_array_add(holds->all, hold);
    }
    load_add(hold->load, use->name, use->now);
    hold->used = use->now;
    hold->thread = use->thread;
    hold->has_saved = false;
    if (decision->own && (decision->is_new_load || hold->is_removed))
        g_ptr_array_remove_fast(holds->all, decision->own);
}

bool holds_cover(Holds *holds, const char *link)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&holds->lock);
    for (guint i = 0; i < holds->all->len; i++)
        if (g_str_equal(((Hold *)holds->all->pdata[i])->link, link))
            return true;
    return false;
}

char *holds_peek(Holds *holds, const AliasUse *use)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&holds->lock);
    return g_strdup(decide(holds, use).target);
}

char *holds_enter(Holds *holds, const AliasUse *use)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&holds->lock);
    Decision decision = decide(holds, use);
    char *target = g_strdup(decision.target);
    count_open(holds, use, &decision);
    return target;
}

bool holds_continue(Holds *holds, const AliasUse *use, const char *target)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&holds->lock);
    Decision decision = decide(holds, use);
    bool continues = stands(decision.own, use->now) && g_str_equal(decision.target, target);
    if (continues)
        count_open(holds, use, &decision);
    return continues;
}

void holds_release(Holds *holds, const AliasUse *use)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&holds->lock);
    Hold *own = find(holds, use);
    if (own && is_loading(own, use->now))
        g_ptr_array_remove_fast(holds->all, own);
}

void holds_note_removal(Holds *holds, const char *link, const char *target)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&holds->lock);
    for (guint i = 0; i < holds->all->len; i++) {
        Hold *hold = holds->all->pdata[i];
        hold->is_removed |= g_str_equal(hold->link, link) && g_str_equal(hold->target, target);
    }
}

void holds_note_save(Holds *holds, pid_t thread)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&holds->lock);
    for (guint i = 0; i < holds->all->len; i++) {
        Hold *hold = holds->all->pdata[i];
        hold->has_saved |= hold->thread == thread;
    }
}

Hold *holds_open_file(Holds *holds, const AliasUse *use)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&holds->lock);
    Hold *own = find(holds, use);
    if (!own)
        return NULL;
    own->open_files++;
    return g_atomic_rc_box_acquire(own);
}

void hold_note_read(Hold *hold, gint64 now)
{
    if (hold)
        hold->used = now;
}

void hold_close_file(Hold *hold, gint64 now)
{
    if (!hold)
        return;
    hold->used = now;
    hold->open_files--;
    hold_unref(hold);
}
