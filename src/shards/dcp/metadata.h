/* A distributed checkpoint's .metadata: what it holds, and where each item of that is stored. */
#pragma once

#include "shards/common.h"

typedef struct {
    Dir *dir;
    const Listing *listing;
    char *name;
    Graph *graph;
    const Value *entries; /* A dict from dotted name to its description. */
    GHashTable *paths;    /* A dotted name to its path in the nested dict, if that is recorded. */
    GHashTable *items;    /* By name and offsets. */
    GHashTable *names;    /* The items' names, each once. */
    GArray *boxes;        /* Each chunk's offsets and sizes, end to end. */
    Graph *tables;        /* Holds the items and the names, and counts the boxes. */
    struct DcpItem *item; /* One whose key has been parsed, and whose place has not. */
    GPtrArray *files;     /* For each entry of the listing, its Blob once it is open. */
} DcpMetadata;

/*
 * Fails with INCOMPLETE unless every file that it names is there and long enough. `metadata` is to
 * be cleared even after a failure.
 */
bool dcp_metadata_read(DcpMetadata *metadata, Dir *dir, const Listing *listing, const char *file,
                       GError **error);
void dcp_metadata_clear(DcpMetadata *metadata);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(DcpMetadata, dcp_metadata_clear)

/* Fails with FORMAT. */
bool dcp_metadata_damaged(const DcpMetadata *metadata, const char *what, GError **error);

typedef struct {
    Blob *file; /* Borrowed from `files`. */
    uint64_t start, size;
} DcpPlace;

/* Finds the torch file that holds a tensor's chunk, or a plain value, whose rank is 0. */
bool dcp_metadata_place(DcpMetadata *metadata, const char *name, const uint64_t *offsets,
                        unsigned rank, DcpPlace *place, GError **error);
/* Copies the offsets, then the sizes, of an item of a description's `chunks`. False if damaged. */
bool dcp_metadata_box(const DcpMetadata *metadata, const Value *chunk, unsigned rank,
                      uint64_t *box);

/* Whether an entry's description is that of a plain value. */
bool dcp_is_plain(const Value *description);
