/*
 * Finds the end of a save that writes a state file twice, such as weights, optimizer, weights.
 * Counting would take the last write for the start of the next save. But a job that has paused for
 * long after such a burst of writes had finished, and has again when it has made the same burst.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Zeroed for a new job. */
typedef struct {
    int64_t began, last_write;
    int64_t pause_before, longest_pause;
    uint64_t order, order_before; /* Digests of the paths of this burst and the last, in turn. */
    unsigned files, repeats;
} Bursts;

/*
 * Notes a write of a state file, which was last written at `before`. Returns whether that ends a
 * save which has every write since `began`.
 */
bool bursts_note(Bursts *bursts, const char *path, int64_t time, int64_t before);
