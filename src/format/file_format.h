/* The file formats that checkpoints are made of. To add one, add a row in file_format.c. */
#pragma once

#include "format/state.h"

/* How much of a file's start `magic` sees. */
enum { MAGIC_SIZE = 1024 };
/* A file that is shorter, and has no magic, counts as cut short. */
enum { MIN_FILE_SIZE = 32 };

typedef struct {
    const char *name; /* For messages. */
    const char *suffixes[8];
    bool is_ambiguous; /* Other things have these suffixes too, so a mismatch is no damage. */
    /* Gets the file's start, padded with zeros. Among the formats that have it, content decides. */
    bool (*magic)(const uint8_t *head);
    /* Fails with INCOMPLETE if the file is truncated. NULL if only open() can tell, or nothing. */
    bool (*check)(Blob *file, GError **error);
    /* NULL if views cannot read it. */
    State *(*open)(Blob *file, GError **error);
    bool is_exact; /* Nobody saves another of these formats under its suffix, so that decides. */
} FileFormat;

typedef enum {
    FORMAT_SAFETENSORS,
    FORMAT_NPZ,
    FORMAT_KERAS,
    FORMAT_TORCH,
    FORMAT_TORCH_LEGACY,
    FORMAT_MAYBE_TORCH, /* Also stands for a file whose suffix says nothing. */
    FORMAT_PICKLE,
    FORMAT_KERAS_WEIGHTS,
    FORMAT_KERAS_PARTS,
    FORMAT_HDF5,
    FORMAT_TAR,
    FORMAT_FLAX,
    FORMAT_COMPRESSED,
    FORMAT_COUNT,
} FormatId;
extern const FileFormat file_formats[FORMAT_COUNT];

/* By the suffix, in any letter case; NULL if it has none of theirs. */
const FileFormat *file_format_of(const char *name);
/* Whether it is one that torch or safetensors writes. */
bool file_format_is_torch(const FileFormat *format);
/* `name` without that suffix. */
char *file_stem(const char *name);
/* By an exact suffix, or by magic. Fails with INCOMPLETE if the file is too short to tell, and else
 * with FORMAT. */
const FileFormat *file_format_detect(Blob *file, GError **error);

/* Fails with INCOMPLETE or FORMAT; with ABSENT if an ambiguous suffix means something else. */
bool file_check(Blob *file, const FileFormat *format, GError **error);
