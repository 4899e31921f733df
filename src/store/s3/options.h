/* What the command line sets for all S3 sources, or one source for itself. NULL if it is not set.
 */
#pragma once

#include <stdbool.h>

typedef struct {
    char *endpoint, *profile, *region, *addressing, *ca_bundle;
    char *sse, *sse_kms_key_id, *storage_class;
    bool no_sign_request, requester_pays;
} S3Options;
