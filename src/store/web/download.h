/*
 * A web file downloaded from start to end into a nameless temporary file, for a server that cannot
 * be asked for a part of one version. Any thread may use one.
 */
#pragma once

#include "store/remote_blob.h"
#include "store/web/request.h"

typedef struct Download Download;

/* Of a version with a validator and a size. The download starts with the first read. */
Download *download_new(Resource *resource, const RemoteFileInfo *info);
/*
 * Downloads whatever is there now, in one reply. Sets *info to that reply's, with the true size,
 * and *digest to a new string that stands for the bytes.
 */
Download *download_snapshot(Resource *resource, RemoteFileInfo *info, char **digest,
                            GError **error);
void download_free(Download *download);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Download, download_free)

/* As remote_stream(). */
bool download_stream(Download *download, const Sink *sink, uint64_t len, uint64_t offset,
                     GError **error);
