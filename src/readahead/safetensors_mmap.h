/*
 * safetensors maps a file and touches the start of every tensor before it reads any. The kernel
 * reads and keeps a window around each touch, and asks for the gaps only in the second pass. To
 * read ahead through both passes would fetch a file twice if the cache cannot hold it.
 * This is only the bookkeeping, and needs the caller's lock.
 */
#pragma once

#include "base/blob.h"
#include "readahead/range.h"

typedef struct SafetensorsMmap SafetensorsMmap;

/* `starts` are the tensors' offsets, ascending, as uint64_t. A fault reads `fault` bytes. */
SafetensorsMmap *safetensors_mmap_new(const GArray *starts, uint64_t fault);
void safetensors_mmap_free(SafetensorsMmap *touches); /* Accepts NULL. */

/* Those of a safetensors file. Never waits: fails with WOULD_BLOCK until its header is here. */
GArray *safetensors_mmap_read_starts(Blob *file, GError **error);

/* Call for each read. Whether it belongs to a first pass. */
bool safetensors_mmap_note(SafetensorsMmap *touches, Range read);
/* Whether any read has been more than a touch. */
bool safetensors_mmap_has_strayed(const SafetensorsMmap *touches);
/* During that pass, appends the next windows, to keep up to `limit` bytes of them asked for. */
void safetensors_mmap_plan(SafetensorsMmap *touches, uint64_t limit, GArray *ranges);

/* Appends the parts of `range` that the first pass has not given to the kernel. */
void safetensors_mmap_subtract(const SafetensorsMmap *touches, Range range, GArray *ranges);
/* The first offset from `offset` on that it has not. */
uint64_t safetensors_mmap_skip(const SafetensorsMmap *touches, uint64_t offset);
