/* A check of master weights against the weights that were rounded from them. */
#pragma once

#include "shards/common.h"

typedef struct {
    const char *name;
    const Tensor *master, *weight; /* Of one shape. */
} MasterPair;

/*
 * Reads both ends of a sample of an array of MasterPair, which shows masters that lie at other
 * places than the reader takes them from. *wrong is the name of one that does not round to its
 * weight, or NULL.
 */
bool masters_verify(const GArray *pairs, const char **wrong, GError **error);
