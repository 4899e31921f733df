#include "tree/outage.h"

bool outage_accepts(Purpose purpose, Outcome outcome, unsigned gaps, LookupPlan *plan)
{
    /* --allow-stale is for system calls to go on; "there is none" from a subcommand is final. */
    if (gaps & GAP_ALLOWED && outcome == OUTCOME_ABSENT && purpose == PURPOSE_FIND) {
        plan->allow_stale = false;
        return false;
    }
    /* A name that was there before, or is in an earlier source, still opens. */
    if (!(gaps & GAP_STALE) || outcome == OUTCOME_FIXED || purpose == PURPOSE_LAST_KNOWN)
        return true;
    /*
     * The kernel makes no name until it has heard that it is absent. So that saves go on, the last
     * listing may say so; with none, the local folder may, once the store has had its timeout.
     */
    if (outcome == OUTCOME_ABSENT && purpose == PURPOSE_CREATE) {
        plan->fallback = FALLBACK_AFTER_TIMEOUT;
        return !(gaps & GAP_UNLISTED);
    }
    /* Otherwise only the store itself can say that a name is absent, or where an alias leads. */
    plan->fallback = FALLBACK_NEVER;
    return false;
}
