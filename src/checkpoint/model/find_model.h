/* Finds a checkpoint's weights and their EMA: by the user's keys, else by trainers' conventions. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "format/weights.h"

typedef struct {
    Weights *weights;
    Weights *place; /* What a loader of the checkpoint would take for the weights, or NULL. */
    /* If the EMA was wanted and lies in the state dict: its entries there, which `place` lacks. */
    Weights *inner_ema;
} Model;

/* With `ema`, fails with ABSENT if the checkpoint has none; otherwise never with ABSENT. */
bool model_find(const Checkpoint *checkpoint, Precision precision, bool ema, Model *model,
                GError **error);
void model_clear(Model *model);

/* Appends what changes whenever model_find() could give something else. Reads only listings. */
bool model_append_version(const Checkpoint *checkpoint, GString *version, GError **error);
/* The same for the files of one folder. */
bool model_append_files(const Subdir *folder, GString *version, GError **error);
