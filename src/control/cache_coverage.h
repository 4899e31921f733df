/* What some files need from the cache: the parts of remote objects and of decoded streams. */
#pragma once

#include "control/dispatch.h"

typedef struct Footprint Footprint;

Footprint *footprint_new(void);
void footprint_free(Footprint *footprint);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Footprint, footprint_free)

/* None of these three fetches anything. */
void footprint_add(Footprint *footprint, Blob *file);
void footprint_add_checkpoint(Footprint *footprint, const Checkpoint *checkpoint);

typedef struct {
    uint64_t size, held; /* A local file needs nothing. */
} Holding;

Holding footprint_measure(Footprint *footprint);

/* Sets "cached" to the share that is held, from 0 to 1; to null if nothing is needed. */
void footprint_report(Footprint *footprint, json_object *object);

/* Fetches what is missing, and keeps the call's progress up to date. */
bool footprint_fetch(Footprint *footprint, Call *call, GError **error);
