/* What the tree may answer while a source does not: the table of docs/reference/guarantees.md. */
#pragma once

#include "source/lookup_state.h"

typedef enum {
    PURPOSE_CURRENT,    /* Only what every source says now will do. */
    PURPOSE_FIND,       /* To use what is there, or else to be sure that it is not. */
    PURPOSE_READ,       /* To use what is there. */
    PURPOSE_CREATE,     /* The same, but the name may be about to be made. */
    PURPOSE_LAST_KNOWN, /* Whatever was last seen will do. */
} Purpose;

typedef enum {
    OUTCOME_FIXED,    /* Found, and what the missing source holds cannot move it. */
    OUTCOME_VOLATILE, /* An alias such as `latest`, or a run's listing. */
    OUTCOME_ABSENT,
    OUTCOME_FAILED,
} Outcome;

/*
 * Whether the outcome of a try that left `gaps` stands. If not, makes `plan` that of a stricter
 * try; a plan is rejected three times at most.
 */
bool outage_accepts(Purpose purpose, Outcome outcome, unsigned gaps, LookupPlan *plan);
