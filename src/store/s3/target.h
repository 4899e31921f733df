/* What the files that write to S3 share. Paths are relative to the source. */
#pragma once

#include "store/s3/bucket.h"

#define S3_OWNER_HEADER "x-amz-meta-ckptfs"
/* The upload id while the store has not yet told its own. */
#define S3_BEGUN "?"

/* How a write is tied to the version that it replaces, in the order in which they are tried. */
typedef enum { CONDITION_QUOTED, CONDITION_BARE, CONDITION_NONE } ConditionStyle;

typedef struct {
    Target base;
    S3Bucket *bucket;
    const char *prefix;
    /* Learned from replies. */
    _Atomic ConditionStyle styles[2][2]; /* By whether it is in parts, and whether it replaces. */
    _Atomic bool lacks_conditions;
    _Atomic bool hides_absence; /* HEAD of a missing key is 403. */
    _Atomic bool keeps_etags;   /* An object keeps the ETag that its upload was given. */
    GMutex lock;                /* Guards the table. */
    GHashTable *unfinished;     /* Multipart uploads that may be resumed, by id. */
} S3Target;

/* These two make one attempt. `result` is the root element of a good reply, or NULL. */
HttpReply *s3_target_send(S3Target *target, const S3Request *request, const char *result,
                          Attempt *attempt, GError **error);
bool s3_target_head(S3Target *target, const char *key, ObjectInfo *stored, Attempt *attempt,
                    GError **error);

/* With retries. It is about the object at `path`; or the bucket, if the request's key is "". */
HttpReply *s3_target_ask(S3Target *target, const char *path, S3Request request, const char *result,
                         GError **error);

/* Makes the object appear, by a PUT or a completion, in the place of `put->replaces` alone. */
bool s3_commit(S3Target *target, const Put *put, const S3Request *request, ObjectInfo *stored,
               GError **error);

/* As in TargetOps. */
bool s3_put(Target *self, const Put *put, ObjectInfo *stored, GError **error);
bool s3_copy(Target *self, const char *from, const Put *to, GError **error);
bool s3_abort(Target *self, const char *path, const char *upload_id, GError **error);
void s3_parts_free(void *data);
