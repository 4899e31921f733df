/* Whether one file has been written to its end, for every type in conventions.h. */
#pragma once

#include "base/blob.h"
#include "checkpoint/conventions.h"

/* Fails with INCOMPLETE or FORMAT; with ABSENT if a vague suffix turns out to mean something else.
 */
bool file_check(Blob *file, const FileType *type, GError **error);
