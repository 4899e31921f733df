/* The choice of `latest` while it is being made, with the reasons that `explain` gives. */
#pragma once

#include "run/run.h"

typedef struct {
    Run *run;
    const Checkpoint *holder;
    char *reason; /* Why `holder` has beaten the one before it. */
    GString *losers;
} Choice;

void choice_clear(Choice *choice);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Choice, choice_clear)

/* Makes the challenger the holder, or notes why it is not. Returns true. */
bool choice_settle(Choice *choice, const Checkpoint *challenger, bool wins, const char *reason);
/* Fails with UNSUPPORTED, as either could be the newest. */
bool choice_doubt(const Choice *choice, const Checkpoint *challenger, const char *reason,
                  GError **error);
