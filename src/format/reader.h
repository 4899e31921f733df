/* The readers of file formats, and how a reader makes a State. */
#pragma once

#include "format/state.h"
#include "pickle/graph.h"

/* For the table in file_format.c. */
bool safetensors_detect(const uint8_t *head);
bool safetensors_check(Blob *file, GError **error);
State *safetensors_open(Blob *file, GError **error);
bool torch_zip_detect(const uint8_t *head);
bool torch_zip_check(Blob *file, GError **error);
State *torch_zip_open(Blob *file, GError **error);
bool torch_legacy_detect(const uint8_t *head);
State *torch_legacy_open(Blob *file, GError **error);
bool plain_pickle_detect(const uint8_t *head);
bool plain_pickle_check(Blob *file, GError **error);
State *plain_pickle_open(Blob *file, GError **error);
bool flax_detect(const uint8_t *head);
State *flax_open(Blob *file, GError **error);
bool npz_detect(const uint8_t *head);
State *npz_open(Blob *file, GError **error);
bool keras_archive_detect(const uint8_t *head);
State *keras_archive_open(Blob *file, GError **error);
bool keras_weights_detect(const uint8_t *head);
State *keras_weights_open(Blob *file, GError **error);

/*
 * Takes over the graph. `root` and `metadata` (a dict of strings, or NULL) are its own values, or
 * those of States that it keeps. `name` and `id` are copied; a NULL id gives one that is unique.
 */
State *state_new(Graph *graph, const Value *root, const Value *metadata, const char *name,
                 const char *id);
/* Makes state_has_masters() true. Only for a state that is not yet shared. */
void state_mark_masters(State *state);
/* Likewise. `files` is a dict of its graph for state_files(), or NULL. */
void state_set_framework(State *state, Framework framework, const Value *files);
/* Roughly the bytes of memory that it keeps alive. */
size_t state_cost(const State *state);
