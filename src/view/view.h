/* A view: files computed, range by range, from the weights of one checkpoint or of several. */
#pragma once

#include "adapter/merge.h"
#include "view/input.h"

typedef struct {
    const char *name; /* For messages: the view folder's path. */
    Recipe recipe;
    GPtrArray *checkpoints;      /* Complete, from any run or from none, in ascending step order. */
    const Checkpoint *base;      /* A complete folder, for merged/; else NULL. */
    const Subdir *config_folder; /* The one that --base names, for hf/; else NULL. */
} ViewSpec;

/* A set of weights that lies beside the model's, such as its EMA. */
typedef struct {
    Weights *stored;   /* The newest input's, from weights_find_others(). */
    Weights *result;   /* What the recipe makes of it; NULL if it is left out... */
    bool is_as_stored; /* ...or if the recipe changes nothing. */
} OtherSet;

typedef enum { VIEW_SAFETENSORS, VIEW_CHECKPOINT, VIEW_STATE_DICT, VIEW_FORMATS } ViewFormat;

typedef struct {
    char *name, *id;
    Recipe recipe;
    Dtype dtype;      /* As in Step. */
    Weights *weights; /* As weights_cast() gives them. */
    Weights *place;   /* Of the newest input; may be NULL. */
    bool is_joined;   /* It is one adapter, made of the factors of several. */
    GArray *others;   /* OtherSet */
    char *metadata;   /* Of model.safetensors, as JSON. */
    /* What takes the place of the source's adapter_config.json, or the base's config.json; or NULL.
     */
    Blob *adapter_config, *base_config;
    Blob *description; /* view.json */
    unsigned fan_in;   /* About how many bytes of its inputs one of its own needs; at least 1. */
    GMutex lock;       /* Guards what follows, which is filled when it is first asked for. */
    Blob *files[VIEW_FORMATS];
    GError *errors[VIEW_FORMATS];
    GTree *native_files; /* See native_files.h. */
} View;

/*
 * Plans the view from metadata alone, once for its recipe and its checkpoints' versions. Fails with
 * ABSENT if no tensor is left.
 */
View *view_open(const ViewSpec *spec, GError **error);
/* The same for all the tensors in other files: one of each checkpoint. */
View *view_open_files(const ViewSpec *spec, const FileRef *files, GError **error);
/* Whether view_open() gives anything but ABSENT. The answer outlasts the view in the memo. */
bool view_exists(const ViewSpec *spec, GError **error);
/* Plans it afresh from these inputs, and not from the spec's checkpoints. `base` may be NULL. */
View *view_new(const ViewSpec *spec, const char *id, const ViewInput *inputs, size_t count,
               const BaseModel *base, GError **error);

/* A new reference to a blob with an id and its exact size. No tensor is read. */
Blob *view_file(View *view, ViewFormat format, GError **error);
/* The source's config.json: byte for byte, except that its dtype is the view's, if it sets one. */
Blob *view_config(const View *view, Blob *stored, GError **error);

void view_unref(View *view); /* Accepts NULL. */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(View, view_unref)

/* The id of the view's file at `path`, for the caller to free. */
char *view_file_id(const View *view, const char *path);
/* The id of the view that a blob from view_file() is of, for the caller to free; else NULL. */
char *view_id_of(const Blob *file);
