/*
 * Up to four nodes run the real tree and uploader over one store in memory, on one thread and by a
 * virtual clock. A job saves, is preempted and moves; nodes die, and lose the store. The rules of
 * docs/reference/protocol.md are checked after each step. A seed fixes everything.
 */
#pragma once

#include "upload/uploader_private.h"

#define MOST_NODES 4
#define MOST_SAVES 128
#define MOST_NAMES 32
#define RUN "run"

typedef struct {
    int index;
    char *folder, *state;
    TreeOptions options;
    UploadOptions upload;
    Tree *tree; /* NULL while it is down. */
    Uploader *uploader;
    bool is_cut_off, is_dying, is_busy;
    int fuse; /* It dies, or loses the store, at this many further writes; or 0. */
    bool fuse_kills;
    bool listed[MOST_SAVES]; /* The saves that were current when it listed the run. */
} SimNode;

typedef enum { SHAPE_FILE, SHAPE_ROLLING, SHAPE_NUMBERED } Shape;

typedef struct {
    int name, job;
    unsigned nodes;    /* A mask. */
    int64_t job_began; /* Virtual microseconds, as is the next. */
    int64_t appeared;  /* When it was first whole in the store, or 0. */
    bool must_last;    /* Rule 7 protects it. */
} SimSave;

typedef struct {
    /* Chosen by the seed. */
    Shape shape;
    bool is_sharded, moves_files, packs;
    int node_count;
    guint32 seed;
    GRand *timing; /* Which uploads overtake which. It is drawn from at writes to the store only. */

    SimNode nodes[MOST_NODES], observer;
    GTree *objects;
    SimSave saves[MOST_SAVES]; /* From 1. */
    int save_count;
    int shown[MOST_NAMES];          /* The whole save that the observer last found, or 0. */
    bool may_vanish[MOST_NAMES];    /* It has been removed somewhere. */
    int64_t job_starts[MOST_SAVES]; /* By process id; 0 once it has ended. */
    int job_count;
    bool is_over;
    bool has_changed; /* The store, since the rules were last checked. */
    char *broken;     /* The first rule that did not hold. */
} World;

extern World world;
extern int64_t virtual_time; /* Microseconds since 1970. */
extern bool is_verbose;
extern bool has_stalls;   /* A third of the waits for a listing last longer than STALL_TIME. */
extern bool is_observing; /* The observer is reading, and never meets a stall. */
extern const char *planted;

typedef struct {
    unsigned long saves, replacements, deaths, syncs, conflicts, removals;
} Tally;
extern Tally tally;

void trace(const char *format, ...) G_GNUC_PRINTF(1, 2);
void broken(int rule, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* job.c */
void job_run_schedule(void);
char *name_path(int name);
/* The state files of a save, of which rank 1 writes the second if it is sharded. */
const char *const *files_of_save(void);

/* node.c */
void node_mount(SimNode *node);
void node_stop(SimNode *node);
/* One step of its uploader. False if there was nothing to do. */
bool node_work(SimNode *node);
bool node_sync(SimNode *node);
/* The save that wrote the file; 0 if it is absent or cut short, and -1 if that is not known. */
int node_read(SimNode *node, const char *path);

/* store.c */
Dir *sim_store_open(SimNode *node);
void sim_store_reset(void);
bool sim_store_holds(int save, const char *file);

/* rules.c */
void rules_check(void);
/* The save of which `name` has all state files on that node; else 0, or -1 if it is not known. */
int rules_whole_save(SimNode *node, int name);
void rules_check_latest(SimNode *node);

/* mistakes.c */
extern const char *const mistakes[];
