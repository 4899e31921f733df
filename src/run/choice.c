#include "run/choice.h"

#include "run/evidence.h"

void choice_clear(Choice *choice)
{
    g_free(choice->reason);
    g_string_free(choice->losers, TRUE);
}

bool choice_settle(Choice *choice, const Checkpoint *challenger, bool wins, const char *reason)
{
    if (!wins) {
        g_string_append_printf(choice->losers, "; not %s: %s", challenger->name, reason);
        return true;
    }
    g_free(choice->reason);
    choice->reason = g_strdup(reason);
    choice->holder = challenger;
    return true;
}

bool choice_doubt(const Choice *choice, const Checkpoint *challenger, const char *reason,
                  GError **error)
{
    return evidence_doubt(
        choice->run, choice->holder->name, challenger->name, "is the newest checkpoint", reason,
        "name the checkpoint itself, or use --order=mtime or --pattern=REGEX", error);
}
