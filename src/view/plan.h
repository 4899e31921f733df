/* What a View is made of: its tensors, each a blob, from which the writers lay out files. */
#pragma once

#include "format/weights_private.h"
#include "view/view.h"

typedef struct {
    const char *name;
    const Value *value; /* A row-major tensor that is all of its storage. Tied names share one. */
    size_t holders;     /* How many inputs have it. */
} ViewTensor;

struct View {
    char *name, *id;
    ViewKind kind;
    ViewCast cast;
    bool unwrapped;
    Graph *graph;    /* Owns the tensors and their names. It keeps no input's State alive. */
    GArray *tensors; /* ViewTensor: the newest input's in its order, then those that it lacks. */
    Weights *place;  /* Of the newest input; may be NULL. */
    GBytes *description;
    unsigned fan_in;
    size_t cost; /* Roughly the bytes of memory that all this keeps alive. */
};

static inline const ViewTensor *view_tensor(const View *view, size_t index)
{
    return &g_array_index(view->tensors, ViewTensor, index);
}

/* Fills in the tensors, and what follows from them. */
bool plan_tensors(View *view, const ViewSpec *spec, GError **error);

/* The type of the view's real floating tensors, or DTYPE_UNKNOWN if each keeps its own. */
Dtype plan_real_dtype(const View *view);

/* The name without the wrappers' prefixes, for the caller to free. */
char *plan_unwrap(const char *name);

/* The content of view.json. */
GBytes *describe_view(const View *view, const ViewSpec *spec);

/* Each lays out one file, under the given name and id, and adds its own memory to *cost. */
typedef Blob *(*ViewWriter)(const View *view, const char *name, const char *id, size_t *cost,
                            GError **error);
Blob *write_safetensors(const View *view, const char *name, const char *id, size_t *cost,
                        GError **error);
Blob *write_checkpoint(const View *view, const char *name, const char *id, size_t *cost,
                       GError **error);
Blob *write_state_dict(const View *view, const char *name, const char *id, size_t *cost,
                       GError **error);
