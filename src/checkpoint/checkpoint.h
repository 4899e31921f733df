/* One checkpoint, a file or a folder: whether it is complete, and what it records. */
#pragma once

#include "checkpoint/layout.h"
#include "checkpoint/options.h"
#include "format/state.h"
#include "shards/parts.h"

/* The most that a JSON, YAML or CSV file beside the weights may hold. */
#define SIDECAR_LIMIT ((size_t)32 << 20)

typedef struct {
    const RunOptions *options;
    char *name;          /* In its run. */
    int64_t step;        /* Negative if it has none. */
    const char *address; /* Where it is stored. */
    const char *id;      /* Changes when its content does. */
    uint64_t size;
    int64_t mtime;
    /* A file has these... */
    Blob *file;
    Blob *ema_file;    /* The EMA in a file beside it, or NULL. */
    char *ema_files;   /* Or the names of several that could be. */
    Blob *record_file; /* Its counters and scores in a JSON file beside it, or NULL. */
    bool is_slice;     /* Other ranks have files of their own. */
    const FileFormat *format;
    /* ...and a folder this. */
    Layout *layout;
    Parts *parts; /* Of either: the files of all ranks or shards, if they can be told. */
    char *own_id;
} Checkpoint;

/* Reads listings only. Fails with ABSENT if `entry`, of `parent`, turns out not to be one. */
Checkpoint *checkpoint_open(Dir *parent, const Entry *entry, const Name *name,
                            const RunOptions *options, GError **error);
/* The same for one that is already open. */
Checkpoint *checkpoint_of_file(Blob *file, const Entry *entry, const Name *name,
                               const RunOptions *options);
Checkpoint *checkpoint_of_folder(Dir *dir, const Entry *entry, const Name *name,
                                 const RunOptions *options, GError **error);
void checkpoint_free(Checkpoint *checkpoint); /* Accepts NULL. */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Checkpoint, checkpoint_free)

/* Whether its formats say that it is complete. The error names the damaged or missing file. */
bool checkpoint_check(const Checkpoint *checkpoint, GError **error);

/* The same for what a view reads: the weights and their EMA. */
bool checkpoint_check_weights(const Checkpoint *checkpoint, GError **error);

/* What a loader is given, within the run: as a rule its name. */
char *checkpoint_load_path(const Checkpoint *checkpoint);

/* Makes its id depend on something that lies beside it. */
void checkpoint_extend_id(Checkpoint *checkpoint, const char *text);

/* A file that its trainer writes last, which `other` has and `checkpoint` lacks; else NULL. */
const char *checkpoint_lacks_marker(const Checkpoint *checkpoint, const Checkpoint *other);
/* A mask of 1 << StateKind: what `other` has and `checkpoint` lacks. */
unsigned checkpoint_lacks_kinds(const Checkpoint *checkpoint, const Checkpoint *other);
/* Of two copies of one checkpoint: a file of `other` that shows `checkpoint` to be partial. */
const char *checkpoint_lacks(const Checkpoint *checkpoint, const Checkpoint *other);
/* Whether it is a folder without a marker or without an optimizer, so that one could be lacking. */
bool checkpoint_may_lack(const Checkpoint *checkpoint);

/* A file directly in its folder. Fails with ABSENT. */
Blob *checkpoint_open_file(const Checkpoint *checkpoint, const char *name, GError **error);

/* The state that holds the model. UNSUPPORTED, with the reason, if it cannot be read as one. */
State *checkpoint_model_state(const Checkpoint *checkpoint, Precision precision, GError **error);
/* An array of State: the model's plain values and its side files', as far as they can be read.
 * Fails with LIMIT if the model's is past a limit, as what it records could decide a choice. */
GPtrArray *checkpoint_states(const Checkpoint *checkpoint, GError **error);

State *file_ref_open_state(const FileRef *ref, GError **error);

bool checkpoint_is_resumable(const Checkpoint *checkpoint, bool *resumable, GError **error);
