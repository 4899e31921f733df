/* hf/: finds what a Megatron checkpoint records of its model, and renames its weights by that. */
#pragma once

#include "view/view.h"

/* The folder with the config.json of a checkpoint's hf/: its own, else the spec's, else NULL. */
const Subdir *hf_names_folder(const ViewSpec *spec, const Checkpoint *checkpoint);

/* Appends what changes whenever the files that hf_names_apply() reads do. */
bool hf_names_append_version(const ViewSpec *spec, const Checkpoint *checkpoint, GString *version,
                             GError **error);

/* Replaces the model's weights. Fails with ABSENT if they are not Megatron's. */
bool hf_names_apply(const ViewSpec *spec, const Checkpoint *checkpoint, Model *model,
                    GError **error);
