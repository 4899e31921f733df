#include "overlay/copies.h"

#include "base/request.h"

static void copy_clear(void *copy)
{
    dir_unref(((Copy *)copy)->dir);
}

Copies *copies_new(const char *name, Lookup *lookup, const RunOptions *options)
{
    Copies *folder = g_atomic_rc_box_new0(Copies);
    folder->lookup = lookup_ref(lookup);
    folder->options = options;
    folder->name = g_strdup(name);
    folder->copies = g_array_new(FALSE, FALSE, sizeof(Copy));
    g_array_set_clear_func(folder->copies, copy_clear);
    return folder;
}

void copies_add(Copies *folder, Dir *dir, const Health *health)
{
    g_array_append_vals(folder->copies, &(Copy){dir, health}, 1);
}

Copy *copies_at(const Copies *folder, guint index)
{
    return &g_array_index(folder->copies, Copy, index);
}

Copies *copies_ref(Copies *folder)
{
    return g_atomic_rc_box_acquire(folder);
}

static void copies_clear(void *data)
{
    Copies *folder = data;
    lookup_unref(folder->lookup);
    g_free(folder->name);
    g_array_unref(folder->copies);
}

void copies_unref(Copies *folder)
{
    g_atomic_rc_box_release_full(folder, copies_clear);
}

/* Stands in for the thread's requester, and also cancels its waits once a source has stalled. */
typedef struct {
    Requester base;
    const Requester *outer;
    const Copies *folder;
    _Atomic bool has_stalled;
} StallGuard;

/* Remembered, as the source may answer again before the failure is looked at. */
static bool meets_stall(StallGuard *guard)
{
    for (guint i = 0; i < guard->folder->copies->len; i++)
        if (service_is_stalled(&copies_at(guard->folder, i)->health->transfers,
                               g_get_monotonic_time()))
            guard->has_stalled = true;
    return guard->has_stalled;
}

static bool is_cancelled(const Requester *self)
{
    StallGuard *guard = (StallGuard *)self;
    return meets_stall(guard) || (guard->outer && guard->outer->is_cancelled(guard->outer));
}

bool copies_try(const Copies *folder, OptionalStep step, void *data, GError **error)
{
    Lookup *lookup = folder->lookup;
    const Requester *outer = context_get()->requester;
    StallGuard guard = {
        {outer ? outer->since : lookup->plan.started, is_cancelled}, outer, folder, false};
    bool is_guarded = lookup->plan.fallback == FALLBACK_ON_STALL;
    context_get()->requester = is_guarded ? &guard.base : outer;
    g_autoptr(GError) failure = NULL;
    bool is_done = step(data, &failure);
    context_get()->requester = outer;
    if (is_guarded && error_is(failure, CKPT_ERROR_WOULD_BLOCK) && meets_stall(&guard))
        failure->code = CKPT_ERROR_IO;
    return is_done || lookup_may_skip_source(lookup, failure) || error_propagate(error, &failure);
}
