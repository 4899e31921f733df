/* What a scan of an archive finds, before any name is cleaned or any link resolved. */
#pragma once

#include "archive/decompressor.h"
#include "archive/zip_read.h"

typedef enum { MEMBER_FILE, MEMBER_DIR, MEMBER_SYMLINK, MEMBER_HARDLINK } MemberKind;

typedef struct {
    uint64_t offset, len;
} Extent;

typedef struct {
    const char *path;
    const char *target; /* Of either kind of link, else "". */
    MemberKind kind;
    uint32_t mode;
    int64_t mtime; /* Nanoseconds. */
    uint64_t size;
    uint64_t offset; /* Of its data. */
    /* For a sparse member, the parts that are stored, back to back. Else NULL. */
    GArray *extents;
} Member;

typedef struct {
    GArray *members; /* Member, in the archive's order. */
    GStringChunk *strings;
    size_t name_bytes;
    bool whole; /* The archive has its end. */
    /* For a compressed tar; the size is 0 if the stream lacks the end that would prove it sound. */
    Codec codec;
    uint64_t decoded_size;
    Zip *zip; /* For a zip, else NULL. Such a list cannot be serialized. */
} MemberList;

MemberList *member_list_new(void);
void member_list_free(MemberList *list);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(MemberList, member_list_free)

/* Copies the member's texts and takes its extents. Fails with LIMIT, naming `archive`. */
bool member_list_add(MemberList *list, const Member *member, const char *archive, GError **error);

/* The list as bytes for the cache, and back. */
GBytes *member_list_serialize(const MemberList *list);
MemberList *member_list_deserialize(GBytes *bytes);
