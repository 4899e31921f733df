/* A view: files computed, range by range, from the weights of one checkpoint or of several. */
#pragma once

#include "checkpoint/find_model.h"
#include "view/recipe.h"

typedef struct {
    const char *name; /* For messages: the view folder's path. */
    Recipe recipe;
    GPtrArray *checkpoints; /* Complete, from any run or from none, in ascending step order. */
} ViewSpec;

typedef struct {
    const char *checkpoint; /* Its name. */
    int64_t step;           /* Negative if it has none. */
    Model model;
} ViewInput;

typedef enum { VIEW_SAFETENSORS, VIEW_CHECKPOINT, VIEW_STATE_DICT, VIEW_FORMATS } ViewFormat;

typedef struct {
    char *name, *id;
    Recipe recipe;
    Dtype dtype;       /* As in Step. */
    Weights *weights;  /* As weights_cast() gives them. */
    Weights *place;    /* Of the newest input; may be NULL. */
    Blob *description; /* view.json */
    unsigned fan_in;   /* About how many bytes of its inputs one of its own needs; at least 1. */
    GMutex lock;       /* Guards the two below, which view_file() fills. */
    Blob *files[VIEW_FORMATS];
    GError *errors[VIEW_FORMATS];
} View;

/*
 * Plans the view from metadata alone, once for its recipe and its checkpoints' versions. Fails with
 * ABSENT if no tensor is left.
 */
View *view_open(const ViewSpec *spec, GError **error);
/* Whether view_open() gives anything but ABSENT. The answer outlasts the view in the memo. */
bool view_exists(const ViewSpec *spec, GError **error);
/* Plans it afresh from these inputs, and not from the spec's checkpoints. */
View *view_new(const ViewSpec *spec, const char *id, const ViewInput *inputs, size_t count,
               GError **error);

/* A new reference to a blob with an id and its exact size. No tensor is read. */
Blob *view_file(View *view, ViewFormat format, GError **error);
/* The source's config.json: byte for byte, except that its dtype is the view's, if it sets one. */
Blob *view_config(const View *view, Blob *stored, GError **error);

void view_unref(View *view); /* Accepts NULL. */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(View, view_unref)

/* For view.c. Each lays out one file, under the given name and id. */
Blob *write_safetensors(const View *view, const char *name, const char *id, GError **error);
Blob *write_checkpoint(const View *view, const char *name, const char *id, GError **error);
Blob *write_state_dict(const View *view, const char *name, const char *id, GError **error);
Blob *write_description(const View *view, const ViewInput *inputs, size_t count);
