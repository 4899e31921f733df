/* Each takes one safeguard out of the uploader, to show that the simulation would notice. */
#include "simulation.h"

#include "upload/copies/before_use.h"
#include "upload/local/writes.h"
#include "upload/send/upload.h"

const char *const mistakes[] = {"joins-attempts",
                                "uploads-halves",
                                "keeps-nothing",
                                "sees-no-conflict",
                                "trusts-local-copies",
                                "trusts-its-journal",
                                NULL};

/* NOLINTBEGIN(bugprone-reserved-identifier) */
#define PLANT(mistake, result, name, parameters, arguments)                                        \
    bool __real_##name parameters;                                                                 \
    bool __wrap_##name parameters;                                                                 \
    bool __wrap_##name parameters                                                                  \
    {                                                                                              \
        return g_strcmp0(planted, mistake) == 0 ? (result) : __real_##name arguments;              \
    }

PLANT("joins-attempts", true, attempt_is_same_save, (const SaveAttempt *a, const SaveAttempt *b),
      (a, b))
PLANT("uploads-halves", !(*is_part = false), writes_check_one_save,
      (const UploadContext *context, const UploadUnit *unit, bool *is_part, GError **error),
      (context, unit, is_part, error))
PLANT("keeps-nothing", true, transfer_keep, (Upload * upload, bool is_new, GError **error),
      (upload, is_new, error))
PLANT("sees-no-conflict", true, conflicts_check_save,
      (const Upload *upload, bool extends, GError **error), (upload, extends, error))
PLANT("trusts-local-copies", false, before_use_check,
      (UploadQueue * queue, const char *path, LookupUse use, const LookupPlan *plan,
       GError **error),
      (queue, path, use, plan, error))
PLANT("trusts-its-journal", true, audit_store,
      (Uploader * uploader, const char *path, const GPtrArray *uploaded, GPtrArray *lost,
       GError **error),
      (uploader, path, uploaded, lost, error))
/* NOLINTEND(bugprone-reserved-identifier) */
