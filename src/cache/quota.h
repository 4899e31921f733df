/* How much a cache folder holds, as agreed between the processes that share it; and eviction. */
#pragma once

#include "cache/segment.h"

/* Thirty-two hex digits and ".ckc". No file with another name is counted or removed. */
typedef struct {
    char text[40];
} FileName;

FileName quota_file_name(CacheKey key);

typedef struct {
    uint64_t capacity;
    bool takes_half;    /* Of the space that is free or already cache, however that changes. */
    uint64_t wanted;    /* Bytes to add to the count. */
    uint64_t unwritten; /* Bytes counted earlier that a look at the files might not show yet. */
    /* Results. */
    uint64_t limit; /* The capacity, or less where the disk is nearly full. */
    uint64_t used;
} Reservation;

/* Counts the bytes as used, first removing the least recently used files if need be. Sets errno. */
bool quota_claim(int folder_fd, Reservation *claim);
