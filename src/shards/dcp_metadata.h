/* A distributed checkpoint's .metadata: what it holds, and where each item of that is stored. */
#pragma once

#include "shards/parts.h"

typedef struct {
    Dir *dir;
    const Listing *listing;
    char *name;
    Graph *graph;
    const Value *entries; /* A dict from dotted name to its description. */
    GHashTable *paths;    /* A dotted name to its path in the nested dict, if that is recorded. */
    GHashTable *items;    /* By name and offsets. */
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

/* The torch file that holds a plain value (`offsets` is NULL), or a tensor's chunk. */
Blob *dcp_metadata_item(DcpMetadata *metadata, const char *name, const Value *offsets,
                        GError **error);

/* Whether an entry's description is that of a plain value. */
bool dcp_is_plain(const Value *description);
/* The tensor that an entry describes, in `graph`. It may have a refusal. Reads nothing. */
const Value *dcp_metadata_tensor(DcpMetadata *metadata, const char *name, const Value *description,
                                 Graph *graph, GError **error);
