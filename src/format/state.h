/* A checkpoint's content, whatever its format: a graph whose tensors are read on demand. */
#pragma once

#include "base/dir.h"
#include "pickle/value.h"

typedef struct State State;

/* Whose conventions say where the weights are. Safetensors goes by torch's. */
typedef enum { FRAMEWORK_TORCH, FRAMEWORK_NUMPY, FRAMEWORK_JAX, FRAMEWORK_KERAS } Framework;

#define KERAS_WEIGHTS_FILE "model.weights.h5"

/*
 * Whether a file was written to its end, judged by content and with the fewest round trips. Fails
 * with INCOMPLETE if it is empty or cut short, and with FORMAT if it is of no format that is read.
 */
bool state_check_file(Blob *file, GError **error);

/* Parses a file's metadata, once per version. Fails as state_check_file() does. */
State *state_open_file(Blob *file, GError **error);

/* For safetensors, a flat dict of tensors. */
const Value *state_root(const State *state);
/* The safetensors `__metadata__`, as a dict of strings; NULL for any other format. */
const Value *state_all_metadata(const State *state);
const char *state_name(const State *state);
/* Equal ids mean equal content. */
const char *state_id(const State *state);
Framework state_framework(const State *state);
/* Of Keras: a dict from the name of each file that it is made of to a storage. Else NULL. */
const Value *state_files(const State *state);
/* Whether it holds an optimizer's state, and so can resume training. */
bool state_has_optimizer(const State *state);
/* Whether it was merged from master weights, so that its precision counts as float32. */
bool state_has_masters(const State *state);

State *state_ref(State *state);
void state_unref(State *state); /* Accepts NULL. */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(State, state_unref)
