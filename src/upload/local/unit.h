/* What is uploaded as one thing, as it is on the disk at one moment. */
#pragma once

#include "base/dir.h"
#include "base/text.h"
#include "store/local/dir.h"

#include <sys/stat.h>

typedef enum {
    UNIT_FOLDER, /* A checkpoint folder. */
    UNIT_FILE,   /* A checkpoint file. */
    UNIT_LOOSE,  /* Any other file, such as a run's settings. */
} UnitKind;

typedef struct {
    char *path; /* Relative to the source. */
    char *file; /* Where its bytes are. */
    struct stat status;
    char stamp[LOCAL_VERSION_SIZE]; /* Its local_content_version(). */
    bool is_link;
} UploadFile;

typedef struct {
    UnitKind kind;
    char *path;
    Dir *parent; /* The folder that it was found in. */
    int64_t mtime;
    GPtrArray *files;  /* Sorted within each folder. */
    char *unfinished;  /* The path of a writer's temporary file or marker, or NULL. */
    bool has_excluded; /* --upload-exclude has left something out of it. */
    char *stray;       /* The path of a link that is left out, or NULL. */
} UploadUnit;

/*
 * Lists `entry` of the local folder `parent`. A link counts as the file that it leads to if that
 * lies within `bounds`. Files that match one of the globs `excluded` are left out.
 */
UploadUnit *unit_new(UnitKind kind, const char *path, Dir *parent, const Entry *entry,
                     const char *bounds, const GPtrArray *excluded, GError **error);
void unit_free(UploadUnit *unit);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(UploadUnit, unit_free)

const UploadFile *unit_file(const UploadUnit *unit, guint index);
const UploadFile *unit_find(const UploadUnit *unit, const char *path);
/* Whether both have the same files with the same stamps. */
bool unit_equal(const UploadUnit *one, const UploadUnit *other);
/* Where a folder's tar goes. */
char *unit_tar_path(const char *path);
/* The file's path within the unit; "" for a unit that is one file. */
const char *unit_relative(const UploadUnit *unit, const UploadFile *file);

/* A glob with a slash is matched against the path and the folders above it, others against names.
 */
bool path_is_excluded(const GPtrArray *globs, const char *path);
/* Whether two paths differ only in their numbers, as the files of two ranks do. */
bool paths_are_twins(const char *one, const char *other);

int64_t upload_file_mtime(const UploadFile *file);
int64_t upload_file_ctime(const UploadFile *file);
/* Its reads fail with STALE once the file no longer has the file's stamp. */
Blob *upload_file_open(const UploadFile *file, GError **error);
/* Whether any process has it open for writing. False where the filesystem cannot tell. */
bool upload_file_is_written(const UploadFile *file);
/* Its bytes up to the size that it was listed with, however it has grown since. */
Blob *upload_file_open_start(const UploadFile *file, GError **error);
