/*
 * Mixtures of experts. The model file lacks the experts, which each have a file in which they are
 * numbered globally. A rank's optimizer numbers its own from 0.
 */
#pragma once

#include "shards/deepspeed/files.h"

/* Whether every expert that the model file counts has its file. */
bool experts_check(const ZeroFiles *files, GError **error);

typedef struct Experts Experts;

Experts *experts_read(const ZeroFiles *files, const Value *module, Graph *graph, GError **error);
void experts_free(Experts *experts);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Experts, experts_free)

/* The stored state dict with the experts in it. It lives in the graph. */
const Value *experts_module(const Experts *experts);
/* The name of a parameter of expert-parallel rank `rank` of `ranks`; NULL if there is no such. */
const Value *experts_global_name(const Experts *experts, const Value *local, uint64_t rank,
                                 uint64_t ranks, Graph *graph);
/* Whether the experts in what zero_merge() gave are those of the files. */
bool experts_verify(const Experts *experts, const Value *merged, GError **error);
