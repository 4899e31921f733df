/* What a store's refusal means, and what to tell the user. */
#pragma once

#include "store/s3/bucket.h"

/* Always fails. `keys` are those that signed the request, or NULL. */
bool s3_explain_refusal(const S3Bucket *bucket, const S3Request *request, const Credentials *keys,
                        const HttpReply *reply, Attempt *attempt, GError **error);
