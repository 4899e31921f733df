/* What the command line sets for all S3 sources, or one source for itself. NULL if it is not set.
 */
#pragma once

#include <stdbool.h>

typedef struct {
    char *endpoint, *profile, *region, *addressing, *ca_bundle;
    bool no_sign_request;
} S3Options;
