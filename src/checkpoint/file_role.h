/* What each file of a checkpoint is for. Completeness, views and uploads all go by this. */
#pragma once

#include "format/file_format.h"

typedef enum {
    FILE_SIDE,      /* No training state: a config, a tokenizer, a log, any hidden file. */
    FILE_WEIGHTS,   /* A whole model, or its EMA. */
    FILE_SHARD,     /* One piece of a model. */
    FILE_INDEX,     /* Says which shards there are. */
    FILE_OPTIMIZER, /* All of its state, or one rank's. */
    FILE_STATE,     /* Other training state: a scheduler, random generators, a data loader. */
    FILE_METADATA,  /* Such as state.pth: counters and scores; the weights if it stands alone. */
    FILE_MARKER,    /* What the trainer writes last. */
    FILE_TEMPORARY, /* A writer's unfinished file, or its sign that the save is unfinished. */
} FileRole;

/* By the file's name alone, without any folder. */
FileRole file_role(const char *name);

/* Lower is likelier to be a folder's weights file; G_MAXINT if no trainer is known to use it. */
int file_weights_rank(const char *name);
