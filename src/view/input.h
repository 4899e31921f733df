/* What a view takes from one checkpoint. */
#pragma once

#include "adapter/adapter.h"
#include "checkpoint/model/find_model.h"
#include "format/twins.h"
#include "view/recipe.h"

typedef struct {
    const char *checkpoint; /* Its name. */
    int64_t step;           /* Negative if it has none. */
    Model model;
    Adapter adapter; /* Only its settings are set, and only if the weights are an adapter's. */
    /* If these are set, `model` has only weights, which are the newest input's. */
    Twin *twin;
    char *twin_source; /* The name of its own state. */
} ViewInput;

/* The model, or its EMA. Fails with ABSENT only if the EMA is wanted and there is none. */
bool view_input_find(ViewInput *input, const Checkpoint *checkpoint, const Recipe *recipe,
                     GError **error);
/*
 * All the tensors in another file of the checkpoint, or in the shards that it is the index of.
 * Fails with ABSENT if there are none.
 */
bool view_input_of_file(ViewInput *input, const Checkpoint *checkpoint, const FileRef *file,
                        GError **error);
void view_input_clear(ViewInput *input);

/* An array of Weights: those that lie beside the model's, as weights_find_others() gives them. */
GPtrArray *view_input_others(const ViewInput *input, GError **error);

/* Its safetensors metadata, or NULL. */
const Value *view_input_metadata(const ViewInput *input);

/* The folder in which a checkpoint that is a folder has its model's weights, or its EMA. */
const Subdir *view_model_folder(const Checkpoint *checkpoint, bool ema);
