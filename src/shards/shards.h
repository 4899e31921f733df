/*
 * Checkpoints that are spread over the files of one folder. Each reader gives a State like that of
 * a single file, in which the tensors are whole, so everything above works on it unchanged.
 */
#pragma once

#include "format/state.h"

typedef struct {
    /* Its weights are more exact than those of a plain weights file saved beside it. */
    bool has_masters;
    /* It holds an optimizer's state, as a rule, and so can resume training. */
    bool resumes;
    /* Every folder below its own is a part of it. */
    bool has_subfolders;
    /* By names alone. True also for a folder of which only some files are there yet. */
    bool (*detect)(const Listing *listing);
    /*
     * Whether every shard is there and complete; the error names the first that is not. A layout
     * that is complete but cannot be merged passes, and is refused by open().
     */
    bool (*check)(Dir *dir, const Listing *listing, GError **error);
    /* Reads metadata only. */
    State *(*open)(Dir *dir, const Listing *listing, GError **error);
    /* Its step, metrics and other plain values, at less cost than open(). NULL if there is no less.
     */
    State *(*open_values)(Dir *dir, const Listing *listing, GError **error);

    /* The rest may be NULL. */

    /* From what open() gave, the same with master weights if it has any: a new reference. */
    State *(*open_masters)(State *stored, GError **error);
    /* How many ranks or files there are, where nothing records how many there must be; else 0. */
    size_t (*count_unrecorded)(const Listing *listing);
} ShardFormat;

extern const ShardFormat universal_format, zero_format, dcp_format, verl_format, hf_pieces_format,
    hf_format, orbax_format;

/* The index of Hugging Face's shards in a folder, or NULL. */
const Entry *hf_find_index(const Listing *listing);

/* Whether an item of an Orbax step counts for the model, if it is a tree. */
bool orbax_may_be_weights(const char *item);

/* NULL if the folder holds no shards. */
const ShardFormat *shards_detect(const Listing *listing);

/* The format's own calls, made once for each version of the folder. */
State *shards_open(const ShardFormat *format, Dir *dir, const Listing *listing, GError **error);
State *shards_open_values(const ShardFormat *format, Dir *dir, const Listing *listing,
                          GError **error);
/* Prefers master weights, where they lie in one folder with the weights. */
State *shards_open_masters(const ShardFormat *format, Dir *dir, const Listing *listing,
                           GError **error);
