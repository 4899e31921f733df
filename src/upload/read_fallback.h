/* Keeps a view that is open readable when the local files that it is made of are freed. */
#pragma once

#include "upload/context.h"

/* Makes the stored copy of each file its heir. The caller has verified that it is the same. */
bool read_fallback_set(const UploadContext *context, const UploadUnit *unit, GError **error);
