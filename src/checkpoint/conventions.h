/*
 * What trainers call things, as data. To teach ckptfs a trainer, add rows in conventions.c.
 * Every table ends with a zeroed row, and earlier rows win. Patterns ignore letter case.
 */
#pragma once

#include "base/text.h"

/* What the number in a name counts. */
typedef enum { UNIT_UNKNOWN, UNIT_STEP, UNIT_EPOCH } Unit;

typedef enum { DIRECTION_UNKNOWN, DIRECTION_MIN, DIRECTION_MAX } Direction;

typedef struct {
    Pattern pattern; /* Searched in the name, less its suffix and metrics. Group 1 is the step. */
    Unit unit;
    bool files_only;
    bool low_priority; /* A series of these is the run only if there is no other. */
} StepName;
extern StepName step_names[];

/* On names less their suffix. */
extern Pattern last_name, best_name, final_name, ema_name;
extern Pattern optimizer_name, other_state_name, shard_name; /* See file_role.h. */
extern Pattern required_name;        /* The training state that is checked for truncation. */
extern Pattern metadata_name;        /* Beside the weights; may hold a metric or the EMA. */
extern Pattern not_step_name;        /* Its number tells runs apart. */
extern Pattern checkpoint_only_name; /* Nobody calls a folder of runs this. */
extern Pattern array_tree_name;      /* What JAX users call the file of a model. */
extern Pattern second_model_name, adapter_name, rank_name;
/* Within a checkpoint, a word anywhere in a name is enough to give the file its role. */
extern Pattern optimizer_word, other_state_word, discriminator_word;
/* On whole names. */
extern Pattern index_name, dcp_marker_name, state_text_name;
extern Pattern split_name;        /* What Lightning leaves of epoch=1-val/loss=0.3.ckpt. */
extern Pattern rolling_name;      /* Beside numbered checkpoints, it may be ahead of them. */
extern Pattern done_name;         /* A script's own sign that its save has finished. */
extern Pattern record_file_name;  /* A small file that may hold counters or scores. */
extern Pattern other_suffix_name; /* No torch file has such a suffix. */
extern Pattern temporary_name, model_folder_name, tag_folder_name, trainer_file_name;

/* Beside STEM.SUFFIX, the file STEM + one of these says that it is still being written. */
extern const char *const unfinished_markers[];
/* Files that a trainer writes last: expected in a checkpoint if earlier ones have them. */
extern const char *const completion_markers[];
/* A folder with `file` and a name like `other` must have `marker`, even as a run's first. */
typedef struct {
    const char *file;
    Pattern other;
    const char *marker;
} MarkerRule;
extern MarkerRule marker_rules[];
/* In the run: the step of the last save that finished. */
extern const char tracker_file[];
/* The weights file of a folder, without its suffix. */
extern const char *const weights_files[];

/* Layouts that are recognised, so that `latest` is right, but have no views. */
typedef struct {
    Pattern sign; /* A name in the folder. */
    const char *name;
    const char *reason;
} UnsupportedLayout;
extern UnsupportedLayout unsupported_layouts[];

/* Dotted paths inside a checkpoint. */
extern const char *const weights_keys[];
extern const char *const ema_keys[];

/* Trainers that keep the EMA where the model's own weights usually are. */
typedef struct {
    const char *sign; /* A path that is there in such a checkpoint... */
    bool is_flag;     /* ...and is true. */
    const char *ema;
    const char *own;
    const char *own_prefix; /* Taken off the names under `own`. */
} SwappedKeys;
extern const SwappedKeys swapped_keys[];

/* On keys inside a checkpoint, and on the words in a name that say what a number counts. */
extern Pattern counter_key, counter_label;
extern Pattern settings_key; /* Nothing under it is a counter or a score. */
extern Pattern scores_key;   /* What is under it may be scores. */
/* Counters that lie where no search looks. */
extern const char *const counter_paths[];

/* Trainers that keep each checkpoint's score inside it, and the metric's name elsewhere. */
typedef struct {
    const char *trainer;
    const char *score;    /* Path of the score. */
    const char *name;     /* Path of the metric's name. */
    const char *maximize; /* Path of its direction, or NULL: higher unless it is called "loss". */
    const char *sidecar;  /* A YAML file in the run whose key `sidecar_key` also has the name. */
    const char *sidecar_key;
} ScoreKeys;
extern const ScoreKeys score_keys[];

/* On metrics' names. */
extern Pattern lower_is_better, higher_is_better, running_metric, held_out_metric;
extern Pattern training_metric, nameless_metric, not_metric_name;
