#include "source/lookup_state.h"

Lookup *lookup_new(const LookupPlan *plan)
{
    Lookup *lookup = g_atomic_rc_box_new0(Lookup);
    lookup->plan = *plan;
    return lookup;
}

Lookup *lookup_ref(Lookup *lookup)
{
    return g_atomic_rc_box_acquire(lookup);
}

void lookup_unref(Lookup *lookup)
{
    g_atomic_rc_box_release(lookup);
}

bool lookup_may_skip_source(Lookup *lookup, const GError *failure)
{
    if (lookup->plan.fallback == FALLBACK_NEVER ||
        !(error_is(failure, CKPT_ERROR_IO) || error_is(failure, CKPT_ERROR_DENIED)))
        return false;
    lookup->gaps |= GAP_STALE;
    return true;
}
