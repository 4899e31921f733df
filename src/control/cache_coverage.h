/* What some files need from the cache: the parts of remote objects and of decoded streams. */
#pragma once

#include "control/dispatch.h"

typedef struct CacheCoverage CacheCoverage;

CacheCoverage *cache_coverage_new(void);
void cache_coverage_free(CacheCoverage *coverage);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CacheCoverage, cache_coverage_free)

/* None of these three fetches anything. */
void cache_coverage_add(CacheCoverage *coverage, Blob *file);
void cache_coverage_add_checkpoint(CacheCoverage *coverage, const Checkpoint *checkpoint);

typedef struct {
    uint64_t size, held; /* A local file needs nothing. */
} CoverageBytes;

CoverageBytes cache_coverage_measure(CacheCoverage *coverage);

/* Sets "cached" to the share that is held, from 0 to 1; to null if nothing is needed. */
void cache_coverage_report(CacheCoverage *coverage, json_object *object);

/* Fetches what is missing, and keeps the call's progress up to date. */
bool cache_coverage_fetch(CacheCoverage *coverage, Call *call, GError **error);
