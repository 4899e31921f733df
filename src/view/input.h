/* What a view takes from one checkpoint. */
#pragma once

#include "adapter/adapter.h"
#include "checkpoint/model/find_model.h"
#include "view/recipe.h"

typedef struct {
    const char *checkpoint; /* Its name. */
    int64_t step;           /* Negative if it has none. */
    Model model;
    Adapter adapter; /* Only its settings are set, and only if the weights are an adapter's. */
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

/* Its safetensors metadata, or NULL. */
const Value *view_input_metadata(const ViewInput *input);

/* The folder in which a checkpoint that is a folder has its model's weights, or its EMA. */
const Subdir *view_model_folder(const Checkpoint *checkpoint, bool ema);
