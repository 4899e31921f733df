/* What a file format provides, and how a reader makes a State. */
#pragma once

#include "format/state.h"
#include "pickle/graph.h"

/* How much of a file detect() sees. */
enum { READER_HEAD_SIZE = 32 };

typedef struct {
    /* `head` is the start of the file, padded with zeros. */
    bool (*detect)(const uint8_t *head);
    /* Whether the file is whole. NULL if only open() can tell. */
    bool (*check)(Blob *file, GError **error);
    State *(*open)(Blob *file, GError **error);
} Reader;

extern const Reader safetensors_reader, torch_zip_reader, torch_legacy_reader;

/*
 * Takes over the graph. `root` and `metadata` (a dict of strings, or NULL) are its own values, or
 * those of States that it keeps. `name` and `id` are copied; a NULL id gives one that is unique.
 */
State *state_new(Graph *graph, const Value *root, const Value *metadata, const char *name,
                 const char *id);
/* Makes state_has_masters() true. Only for a state that is not yet shared. */
void state_mark_masters(State *state);
/* Roughly the bytes of memory that it keeps alive. */
size_t state_cost(const State *state);
