/* Which of a held unit's files may go now. */
#pragma once

#include "upload/context.h"

/* For how long a file must have been left alone, in microseconds; and while `sync` waits. */
#define QUIET (2 * G_TIME_SPAN_SECOND)
#define HURRIED_QUIET (50 * G_TIME_SPAN_MILLISECOND)

#define STRAY_LINK                                                                                 \
    "%s: is a link to a folder or out of the local folder, which is never followed; put a copy "   \
    "in its place, or leave it out with --upload-exclude"

typedef struct {
    GPtrArray *files; /* Borrowed from the unit. */
    bool is_all;      /* They are all that is to go. */
    GError *obstacle; /* Why the rest will not go by itself; NULL while it is being written. */
} Readiness;

void readiness_clear(Readiness *readiness);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Readiness, readiness_clear)

/* `local` is the unit in the source, or NULL if it has left. */
bool readiness_assess(const UploadContext *context, const UploadUnit *held, const UploadUnit *local,
                      gint64 quiet, Readiness *readiness, GError **error);

/* Fails with INCOMPLETE if the file's format shows that it was cut short. */
bool ready_check_file(const UploadFile *file, GError **error);
