/* What is uploaded as one thing, as it is on the disk at one moment. */
#pragma once

#include "base/dir.h"
#include "base/text.h"
#include "store/local/dir.h"

#include <sys/stat.h>

typedef enum {
    UNIT_FOLDER, /* A checkpoint folder. */
    UNIT_FILE,   /* A checkpoint file. */
    UNIT_LOOSE,  /* Any other file in a run, such as its settings. */
} UnitKind;

typedef struct {
    char *path; /* Relative to the source. */
    char *file; /* Where its bytes are. */
    struct stat status;
    char stamp[LOCAL_VERSION_SIZE];
} UploadFile;

typedef struct {
    UnitKind kind;
    char *path;
    Dir *parent; /* The folder that it was found in. */
    int64_t mtime;
    GPtrArray *files; /* Sorted within each folder. */
    char *unfinished; /* The path of a writer's temporary file or marker, or NULL. */
    char *stray;      /* The path of a link that is left out, or NULL. */
} UploadUnit;

/*
 * Lists `entry` of the local folder `parent`, whose listing is `siblings`. A link counts as the
 * file that it leads to if that lies within `bounds`.
 */
UploadUnit *unit_new(UnitKind kind, const char *path, Dir *parent, const Listing *siblings,
                     const Entry *entry, const char *bounds, GError **error);
void unit_free(UploadUnit *unit);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(UploadUnit, unit_free)

const UploadFile *unit_file(const UploadUnit *unit, guint index);
const UploadFile *unit_find(const UploadUnit *unit, const char *path);
/* Whether both have the same files with the same stamps. */
bool unit_equal(const UploadUnit *one, const UploadUnit *other);
/* The folder X as the content of X.tar. */
Blob *unit_pack(const UploadUnit *unit, GError **error);

int64_t upload_file_mtime(const UploadFile *member);
int64_t upload_file_ctime(const UploadFile *member);
/* Its reads fail with STALE once the file no longer has the file's stamp. */
Blob *upload_file_open(const UploadFile *member, GError **error);
/* Whether any process has it open for writing. False where the filesystem cannot tell. */
bool upload_file_is_written(const UploadFile *member);
