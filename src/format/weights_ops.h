/*
 * Functions from weights to weights, of which views are composed. None reads a tensor: what they
 * compute is worked out for whatever range is read. Each returns a new reference.
 */
#pragma once

#include "format/twins.h"
#include "tensor/nan_log.h"

/* Keeps the names that one of the GRegex matches from their start. */
Weights *weights_filter(Weights *weights, const GPtrArray *patterns);

/* The name without the prefixes of torch.compile() and of parallel wrappers, to be freed. */
char *weights_unwrap_name(const char *name);
/* Renames each tensor so. Fails if two would get one name. */
Weights *weights_unwrap(Weights *weights, GError **error);

/*
 * Real floating tensors become `dtype`, and complex ones complex64; DTYPE_UNKNOWN changes neither.
 * Each result is row-major and all of its storage, and keeps no State alive.
 */
Weights *weights_cast(const Weights *weights, Dtype dtype);

/* `base`, with the tensors of `changes` in place of those of the same names; then its others. */
Weights *weights_override(Weights *base, Weights *changes);

typedef struct {
    const Weights *weights;
    const char *name; /* For messages. */
    double coefficient;
    /* If set, `weights` are the last term's, and this has the tensors to take in their place. */
    Twin *twin;
} Term;

/*
 * For each name, the mean in float32 of the terms that have it, weighted by their coefficients and
 * added in order. An integer or bool tensor is the last one's. The last term's names come first.
 * `nans` numbers the inputs as `terms` does, and may be NULL.
 */
Weights *weights_combine(const Term *terms, size_t count, NanLog *nans, GError **error);
