/* What the fuzz targets share. A target aborts when a promise of the program is broken. */
#pragma once

#include "cache/cache.h"

#define require(condition) g_assert(condition)

/* A file up to this size is read whole and checked; of a larger one, only samples are. */
#define FUZZ_SMALL ((size_t)32 << 10)

/* It keeps nothing on disk. */
extern Cache *fuzz_cache;

/* Aborts unless the call either succeeded or gave a verdict. Clears the error and returns `ok`. */
bool fuzz_judge(bool ok, GError **error);
/* The same for a call whose every failure has this code. */
bool fuzz_expect(bool ok, CkptError code, GError **error);

/* Reads the start, the middle and the end. False after a verdict. */
bool fuzz_sample(Blob *blob);
/* The input up to its first NUL. */
char *fuzz_text(GBytes *input);

/* A legacy torch file with this pickle and the storages that it asks for. */
GBytes *bundle_torch_file(GBytes *pickle);
/*
 * A folder in memory, from "\n==>PATH\nCONTENT" once for each file. The content of a file whose
 * PATH starts with "!" goes through bundle_torch_file(), so that a mutation may change its length.
 */
Dir *bundle_open(GBytes *input);
/* A folder of one file. */
Dir *bundle_of_file(const char *name, GBytes *content);
/* Takes a reference to the content. Only before the folder is first listed. */
void bundle_add(Dir *bundle, const char *path, GBytes *content);

void fuzz_pickle(GBytes *input);
void fuzz_file(GBytes *input);
void fuzz_archive(GBytes *input);
void fuzz_shards(GBytes *input);
void fuzz_orbax(GBytes *input);
void fuzz_transformers(GBytes *input);
void fuzz_run(GBytes *input);
void fuzz_names(GBytes *input);
void fuzz_s3(GBytes *input);
void fuzz_webhdfs(GBytes *input);
void fuzz_config(GBytes *input);
void fuzz_aws(GBytes *input);
void fuzz_hadoop(GBytes *input);
