/* Which file of a checkpoint folder is what, told from listings alone. */
#pragma once

#include "base/dir.h"
#include "checkpoint/name.h"
#include "shards/shards.h"

/* The checkpoint's folder, or one of its subfolders that was looked into. */
typedef struct {
    Dir *dir;
    Listing *listing;
    char *path;                /* Within the checkpoint; "" for its own folder. */
    bool is_ema;               /* Such as diffusers' unet_ema/. */
    const ShardFormat *shards; /* NULL if it holds none. */
    bool is_within_shards;     /* It is theirs, so its files have no roles of their own. */
} Subdir;

typedef struct {
    const Subdir *subdir;
    const Entry *entry; /* NULL if there is no such file. */
} FileRef;

/* The kinds of state that a checkpoint may hold, whatever its files are called and however many. */
typedef enum {
    KIND_MODEL,
    KIND_SEVERAL_PARTS, /* Such as an encoder's file and a decoder's. */
    KIND_ADAPTER,
    KIND_EMA,
    KIND_DISCRIMINATOR,
    KIND_OPTIMIZER,
    KIND_SCHEDULER,
    KIND_RANDOM,
    KIND_OTHER,
    KIND_DONE, /* A file that only says so. */
    KIND_COUNT,
} StateKind;

typedef struct {
    GPtrArray *subdirs; /* The folder itself comes first. */
    /* The model may be a plain file, shards, or both; and so may its EMA. */
    FileRef weights, ema, discriminator;
    FileRef other_model; /* As likely to be the weights, while the folder is scanned. */
    FileRef emas[2];     /* In place of `ema`, if several files could be it. */
    const Subdir *sharded, *sharded_ema;
    const Subdir *masters; /* Shards with master weights; `sharded` too, if there are no others. */
    const Subdir *huggingface; /* verl's folder with the model's config.json, or NULL. */
    GArray *weight_candidates; /* FileRef: several files that could be the weights, if none plainly
                                  is. */
    GArray *metadata_files;    /* FileRef: other torch files, which may hold a metric or the EMA. */
    GArray *required_files;    /* FileRef: everything that is checked for truncation, the above
                                  included. */
    FileRef unfinished;        /* A writer's marker or temporary file. */
    const UnsupportedLayout *unsupported;
    const char *kinds[KIND_COUNT]; /* For each, the name of a file that holds it, or NULL. */
    FileRef slice;                 /* A file that is named as one rank's or one shard. */
    bool is_sliced;                /* The model is only in such files. */
    bool has_parts;
    uint64_t size; /* Of the files in all subdirs. */
    int64_t mtime; /* Of the newest of them. */
    char *id;      /* Changes when any of them does. */
} Layout;

/* Fails with ABSENT if the folder holds runs, or nothing like a model's saved state. */
Layout *layout_scan(Dir *dir, const Name *name, const GRegex *pattern, GError **error);
void layout_free(Layout *layout);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Layout, layout_free)

const Subdir *layout_top(const Layout *layout);

/* Which weights are meant where a checkpoint has float32 masters beside those that it trains with.
 */
typedef enum { PRECISION_STORED, PRECISION_FULL } Precision;
/* The shards to read the model from; NULL if there are none, or the plain file is to be read. */
const Subdir *layout_shards(const Layout *layout, Precision precision);

Blob *file_ref_open(const FileRef *ref, GError **error);
