/* Reads a pickle as data. What it would import or call is only written down. */
#pragma once

#include "pickle/stream.h"

typedef struct {
    const char *name; /* For messages. */
    Graph *graph;
    const uint8_t *at, *end; /* What is left to read. */
    PickleStream *stream;    /* If set, it gives the bytes instead. */

    /* Gives the value that a persistent id stands for. If NULL, such ids are an error. */
    const Value *(*persistent)(void *data, const Value *id, GError **error);
    /* Sees each object as it is made, and may give it a meaning. May be NULL. */
    bool (*made)(void *data, Object *object, GError **error);
    void *data;
} PickleInput;

/* Reads one pickle and moves `at` past it. Fails with INCOMPLETE if the bytes end first. */
const Value *pickle_read(PickleInput *input, GError **error);
