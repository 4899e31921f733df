/* What the tests of formats and views share. Nothing here fails except by failing the test. */
#pragma once

#include "format/reader.h"
#include "view/view.h"

#include <criterion/criterion.h>
#include <stdatomic.h>

/* A string literal that may hold NULs, as two arguments. */
#define BYTES(literal) literal, sizeof(literal) - 1

/* Pieces of pickles. A text's length and a number are given as one-character strings. */
#define TEXT(len, text) "\x8c" len text
#define STORAGE(key, count)                                                                        \
    "(" TEXT("\7", "storage") "ctorch\nFloatStorage\n" TEXT("\1", key) "NK" count "tQ"
#define VECTOR_OF(storage, offset, count)                                                          \
    "ctorch._utils\n_rebuild_tensor_v2\n(" storage "K" offset "K" count "\x85K\1\x85\x89}tR"
/* Two float32, in the record that fixture_torch() provides. */
#define VECTOR VECTOR_OF(STORAGE("0", "\2"), "\0", "\2")

/* Passes reads on to `inner`, counting them, and fails those that it is told to. */
typedef struct {
    Blob base;
    Blob *inner;
    _Atomic size_t reads, bytes_read, prefetches;
    _Atomic uint64_t hint_start, hint_end; /* The last prefetch. */
    size_t fail_at;                        /* The read to fail, from 1; 0 for none. */
    bool for_good;                         /* Whether the later ones fail too. */
    CkptError failure;
} Probe;

/* Takes over `inner`. Its id is new, so nothing is remembered about it. */
Blob *probe_new(Blob *inner);
static inline Probe *probe(Blob *blob)
{
    return (Probe *)blob;
}

Blob *fixture_blob(const void *bytes, size_t len);
Blob *fixture_random(GRand *rand, size_t len);
Blob *fixture_sample(const char *path);
/* A torch zip with this pickle, and a record "0" that holds 1.0 and 2.0 as float32. */
Blob *fixture_torch(const char *pickle, size_t len);
/* The same in the legacy format, at protocol 2. */
Blob *fixture_legacy(const char *pickle, size_t len);
Blob *fixture_safetensors(const char *header, size_t data_len);
/* The state of fixture_torch(). */
State *fixture_state(const char *pickle, size_t len);

GBytes *fixture_read(Blob *blob);
/* With the known keys "state_dict" and "model", and a guess. */
Weights *fixture_find(State *state, GError **error);
/* The view of the states' weights. `steps` are as in a path: "avg/bf16". */
View *fixture_view(const char *steps, State *const *states, size_t count, GError **error);

/* Clears the error. */
void assert_error(GError **error, CkptError code, const char *words);
