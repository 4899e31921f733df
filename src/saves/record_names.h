/*
 * The names in a records' folder:
 *
 *   KEY.NODE.json
 *   KEY.DIGEST_STATE_NODE_TIME_REVISION_VERSION_MTIME_MODE_UID_GID.summary
 *   kept/KEY/...
 */
#pragma once

#include "saves/record.h"

#define RECORDS_FOLDER ".ckptfs"
#define KEPT_FOLDER "kept"

/* The name itself, unless it is too long. The caller frees the strings returned here. */
char *record_key(const char *name);
char *record_object_name(const char *key, const char *node);
/* The key of a record or a summary; NULL for anything else. */
char *record_key_of(const Entry *entry);
bool record_is_summary(const Entry *entry);
/* The records and summaries of `key`, as an array of borrowed Entry. */
GPtrArray *record_entries(const Listing *listing, const char *key);
/* Stands for the versions of the records among `entries`. */
uint64_t record_digest(const GPtrArray *entries);
uint64_t record_digest_text(const char *text);

typedef enum { SAVE_ABSENT, SAVE_UNFINISHED, SAVE_SHOWN, SAVE_REMOVED, SAVE_PRUNED } SaveState;

#define NODE_SIZE 40

/* What a listing needs to know of a name. */
typedef struct {
    SaveState state;
    char node[NODE_SIZE];   /* Whose record has the save. */
    int64_t time, revision; /* Of the save, or of its removal; 0 if no record counts. */
    uint64_t version;       /* The digest of a single file's version, else 0. */
    SavedFile attributes;
} Summary;

char *summary_file_name(const char *key, const GPtrArray *entries, const Summary *summary);
/* False unless one of `entries` is a summary of the records among them, as they are. */
bool summary_find(const GPtrArray *entries, Summary *summary);
