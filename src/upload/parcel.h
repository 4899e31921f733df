/* What is uploaded as one thing, as it is on the disk at one moment. */
#pragma once

#include "base/dir.h"
#include "base/text.h"
#include "store/local/dir.h"

#include <sys/stat.h>

typedef enum {
    PARCEL_FOLDER, /* A checkpoint folder. */
    PARCEL_FILE,   /* A checkpoint file. */
    PARCEL_LOOSE,  /* Any other file in a run, such as its settings. */
} ParcelKind;

typedef struct {
    char *path; /* Relative to the source. */
    char *file; /* Where its bytes are. */
    struct stat status;
    char stamp[LOCAL_VERSION_SIZE];
} Member;

typedef struct {
    ParcelKind kind;
    char *path;
    Dir *parent; /* The folder that it was found in. */
    int64_t mtime;
    GPtrArray *members; /* Sorted within each folder. */
    char *unfinished;   /* The path of a writer's temporary file or marker, or NULL. */
    char *stray;        /* The path of a link that is left out, or NULL. */
} Parcel;

/*
 * Lists `entry` of the local folder `parent`, whose listing is `siblings`. A link counts as the
 * file that it leads to if that lies within `bounds`.
 */
Parcel *parcel_new(ParcelKind kind, const char *path, Dir *parent, const Listing *siblings,
                   const Entry *entry, const char *bounds, GError **error);
void parcel_free(Parcel *parcel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Parcel, parcel_free)

const Member *parcel_member(const Parcel *parcel, guint index);
const Member *parcel_find(const Parcel *parcel, const char *path);
/* Whether both have the same members with the same stamps. */
bool parcel_equal(const Parcel *one, const Parcel *other);
/* The folder X as the content of X.tar. */
Blob *parcel_pack(const Parcel *parcel, GError **error);

int64_t member_mtime(const Member *member);
int64_t member_ctime(const Member *member);
/* Its reads fail with STALE once the file no longer has the member's stamp. */
Blob *member_open(const Member *member, GError **error);
/* Whether any process has it open for writing. False where the filesystem cannot tell. */
bool member_is_written(const Member *member);
