/* Reads one source's blobs through the page store: one fetch for each page, however many want it.
 */
#pragma once

#include "base/blob.h"
#include "cache/page_store.h"

typedef struct Fetcher Fetcher;

/* Borrows the page store. Threads start as they are needed. */
Fetcher *fetcher_new(PageStore *store);
/* Ends the transfers and waits for their threads. No read may be under way. */
void fetcher_free(Fetcher *fetcher);

/* As in BlobOps, for a blob of store/remote_blob.h. Any thread may call these. */
bool fetcher_read(Fetcher *fetcher, Blob *remote, void *buf, size_t len, uint64_t offset,
                  GError **error);
void fetcher_prefetch(Fetcher *fetcher, Blob *remote, uint64_t len, uint64_t offset);

Health *fetcher_health(Fetcher *fetcher);

/* Adds its share to those that concern reads and transfers. */
void fetcher_figures(Fetcher *fetcher, CacheFigures *figures);
