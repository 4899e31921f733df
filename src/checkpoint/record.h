/* The numbers that a checkpoint records beside its tensors: counters and scores. */
#pragma once

#include "checkpoint/checkpoint.h"

typedef struct {
    char *path; /* Dotted, within one of its states or of its small JSON or YAML files. */
    double value;
} Recorded;

/* An array of Recorded, shared: the model's first. Settings and optimizers are left out. */
GArray *record_get(const Checkpoint *checkpoint, GError **error);
/* NaN if there is no such path. */
double record_find(const GArray *record, const char *path);

/* Reads one number, or sets it to NaN if there is none. */
typedef bool (*NumberReader)(const Checkpoint *checkpoint, const char *path, double *number,
                             GError **error);

/* The reader for any dotted path, also one that record_get() leaves out. */
bool record_read(const Checkpoint *checkpoint, const char *path, double *number, GError **error);

/*
 * What `read` gives, read once per version and kept in the cache under `path`. A recorded NaN is
 * given as infinity, so that NaN means that there is no record.
 */
bool record_number(const Checkpoint *checkpoint, NumberReader read, const char *path,
                   double *number, GError **error);

/* For a NumberReader. Leaves *number alone unless `value` is a number. */
bool record_take(const Value *value, double *number, GError **error);
