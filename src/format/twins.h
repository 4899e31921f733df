/*
 * The checkpoints of a run mostly hold the same tensors. A twin of some weights is only where
 * another checkpoint keeps each of theirs: 16 bytes a tensor, where a parsed file takes hundreds.
 */
#pragma once

#include "format/weights.h"

typedef struct Original Original;
typedef struct Twin Twin;

/* `sets` is an array of Weights, to which it takes a reference. */
Original *original_new(GPtrArray *sets);
void original_unref(Original *original);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Original, original_unref)

/*
 * NULL unless `sets` have the original's paths, names, types, shapes and ties, and lie in a few
 * files. It keeps none of them alive. Any thread may call this, and what follows.
 */
Twin *twin_new(Original *original, const GPtrArray *sets);
Twin *twin_ref(Twin *twin);
void twin_unref(Twin *twin); /* Accepts NULL. */

typedef struct {
    Tensor tensor;
    Storage storage; /* The caller unrefs its bytes. */
} TwinTensor;

/* The counterpart of one of the original's tensors. */
void twin_find(const Twin *twin, const Tensor *like, TwinTensor *found);
