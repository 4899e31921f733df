/* A view: files computed, range by range, from the weights of one checkpoint or of several. */
#pragma once

#include "format/weights.h"

typedef enum { VIEW_WEIGHTS, VIEW_FP32, VIEW_AVG } ViewKind;
typedef enum { VIEW_CAST_NONE, VIEW_CAST_BF16, VIEW_CAST_FP16 } ViewCast;

typedef struct {
    const char *checkpoint; /* Its name in the run. */
    int64_t step;           /* Negative if it has none. */
    Weights *weights;
    /*
     * What checkpoint.pt is shaped like: the place of the model's own weights, which `weights`
     * take. It differs from `weights` under ema/, and is NULL if that place is unknown.
     */
    Weights *place;
} ViewInput;

typedef struct {
    const char *name; /* For messages: the view folder's path. */
    ViewKind kind;
    ViewCast cast;
    bool ema; /* For view.json only: the inputs already are the EMA weights. */
    bool unwrapped;
    GPtrArray *trainable; /* GRegex, anchored; keeps the names that one matches. NULL keeps all. */
    const ViewInput *inputs; /* In ascending step order. */
    size_t input_count;
} ViewSpec;

typedef struct View View;

/* Plans the view from metadata alone, once per set of inputs. ABSENT if no tensor is left. */
View *view_open(const ViewSpec *spec, GError **error);

/* Each returns a new reference to a blob with an id and its exact size. No tensor is read. */
Blob *view_safetensors(View *view, GError **error); /* model.safetensors */
Blob *view_checkpoint(View *view, GError **error);  /* checkpoint.pt */
Blob *view_state_dict(View *view, GError **error);  /* pytorch_model.bin */
Blob *view_description(View *view, GError **error); /* view.json */
/* The source's config.json: byte for byte, except that its dtype is the view's, if it sets one. */
Blob *view_config(View *view, Blob *stored, GError **error);

/* About how many bytes of its inputs one byte of the view needs; at least 1. */
unsigned view_fan_in(const View *view);

View *view_ref(View *view);
void view_unref(View *view); /* Accepts NULL. */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(View, view_unref)
