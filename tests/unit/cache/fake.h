/* A cache in a temporary folder, over remote objects whose every byte is known. */
#pragma once

#include "cache/cache.h"

#include <stdatomic.h>

#define MIB ((size_t)1 << 20)

typedef struct {
    char *folder;
    atomic_uint requests;
    _Atomic uint64_t bytes;
    atomic_uint failing_request; /* This one, counted from 1, fails half way. */
    atomic_bool fails_at_once;   /* Or before its first byte. */
    atomic_bool down;            /* Every request fails. */
    atomic_bool held;            /* Requests wait while this is set. */
} Fake;

extern Fake fake;

/* A suite's .init and .fini. */
void fake_set_up(void);
void fake_tear_down(void);

/* A cache in that folder. */
Cache *fake_cache(int64_t capacity);

/* An object whose content follows from its name. */
Blob *fake_open(Cache *cache, const char *name, uint64_t size);
/* Reads a range, and aborts if that succeeds with a wrong byte. */
bool fake_read(Blob *blob, size_t len, uint64_t offset, GError **error);
/* The same for the whole object, in steps that are not aligned with pages. */
bool fake_read_all(Blob *blob);
void fake_await_requests(unsigned count);

/* The paths of the files in the cache's folder, and the space that they take. */
GPtrArray *fake_files(void);
uint64_t fake_disk_usage(void);
