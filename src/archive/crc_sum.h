/* The CRC-32 of a file whose ranges come in any order, and any number of times. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed. Any thread may add to it. */
typedef struct {
    GMutex lock;    /* Guards what follows. */
    GTree *counted; /* Ranges, none touching another. NULL before the first and after the last. */
    uint64_t bytes;
    uint32_t crc;
} CrcSum;

/* Counts a read from a file of `size` bytes. Once all of it is counted, sets *crc and is true. */
bool crc_sum_add(CrcSum *sum, uint64_t size, const void *bytes, size_t len, uint64_t offset,
                 uint32_t *crc);
void crc_sum_clear(CrcSum *sum);
