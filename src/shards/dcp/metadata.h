/*
 * A distributed checkpoint's metadata: what it holds, and where each item of that is stored. It is
 * one file, or in parts, one for each rank, if the ranks saved without collectives.
 */
#pragma once

#include "shards/common.h"

#define DCP_METADATA ".metadata"

typedef struct {
    uint32_t box;  /* For dcp_metadata_box(). */
    uint32_t part; /* That lists it. */
} DcpChunk;

/* All but the chunks are as the first part that has the name gives them. */
typedef struct {
    const Value *key; /* The dotted name. */
    const Value *description;
    const Value *path; /* In the nested dict; NULL if that is not recorded. */
    uint32_t part;
    uint32_t order; /* Its place in `entries`. */
    GArray *chunks; /* DcpChunk */
} DcpEntry;

typedef struct {
    Dir *dir;
    const Listing *listing;
    char *name;         /* Of the file that was read last. */
    GPtrArray *entries; /* DcpEntry */
    uint32_t parts;     /* How many have been read. */
    bool has_paths;
    bool has_megatron_data; /* Attributes that Megatron-Core adds. */

    /* Private. */
    Graph *graph;        /* Of the part that is being read. */
    GHashTable *by_name; /* The entries. */
    GHashTable *items;   /* By part, name and offsets. */
    GHashTable *names;   /* The items' names, each once. */
    GArray *boxes;       /* Each chunk's offsets and sizes, end to end. */
    size_t chunk_count;
    Graph *tables;        /* Holds the items and the names, and keeps the entries' values. */
    struct DcpItem *item; /* One whose key has been parsed, and whose place has not. */
    GPtrArray *files;     /* For each entry of the listing, its Blob once it is open. */
} DcpMetadata;

DcpMetadata dcp_metadata_new(Dir *dir, const Listing *listing);
void dcp_metadata_clear(DcpMetadata *metadata);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(DcpMetadata, dcp_metadata_clear)

/* Adds a part. Fails with INCOMPLETE unless every file that it names is there and long enough. */
bool dcp_metadata_read(DcpMetadata *metadata, const char *file, GError **error);

/* NULL if there is none. */
const DcpEntry *dcp_metadata_find(const DcpMetadata *metadata, const char *name);

/* Fails with FORMAT. */
bool dcp_metadata_damaged(const DcpMetadata *metadata, const char *what, GError **error);

typedef struct {
    Blob *file; /* Borrowed from `files`. */
    uint64_t start, size;
    bool compressed;
} DcpPlace;

/* Finds the item that holds a tensor's chunk, or a plain value, whose rank is 0. */
bool dcp_metadata_place(DcpMetadata *metadata, const char *name, uint32_t part,
                        const uint64_t *offsets, unsigned rank, DcpPlace *place, GError **error);
/* Copies a chunk's offsets, then its sizes. False if it is damaged. */
bool dcp_metadata_box(const DcpMetadata *metadata, DcpChunk chunk, unsigned rank, uint64_t *box);

/* Whether the entry is a value that is no tensor. */
bool dcp_is_plain(const DcpEntry *entry);

/* In no particular order. */
typedef void (*DcpItemVisitor)(void *data, const char *name, const Entry *file, uint64_t start,
                               uint64_t size);
void dcp_metadata_each_item(const DcpMetadata *metadata, DcpItemVisitor visit, void *data);
