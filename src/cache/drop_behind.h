/*
 * Frees the memory of segments whose bytes the kernel also keeps as a file of the mount, so that a
 * load fills no more memory than a download does. They stay on the disk. Any thread may use it.
 */
#pragma once

#include "cache/directory.h"

typedef struct DropBehind DropBehind;

DropBehind *drop_behind_new(CacheDir *folder);
/* Waits for one segment at most. */
void drop_behind_free(DropBehind *drops);

/* The kernel has taken `len` more bytes of the segment. It never waits for the disk. */
void drop_behind_note(DropBehind *drops, const Segment *segment, size_t len);
