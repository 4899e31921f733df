/* The CRC of every member of a zip, summed from the pages as they go by. Torch files are zips. */
#pragma once

#include "archive/zip_read.h"
#include "verify/findings.h"

typedef struct ZipSums ZipSums;

/* Reads the directory of `file`, and watches `tracked`, which wraps it and is still unread. */
ZipSums *zip_sums_new(Blob *file, Blob *tracked, GError **error);
void zip_sums_free(ZipSums *sums);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ZipSums, zip_sums_free)

/* Once all of the file has been read. Compressed members are decoded now. */
void zip_sums_report(ZipSums *sums, const Subject *subject);
