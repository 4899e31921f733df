/*
 * For a pickle that is too long to hold: its bytes pass through a window.
 *
 * If it has very many small records, each can be digested as soon as it is built, which gives its
 * memory back. The memo then keeps only what is used again, and the file is read twice.
 * If it has bulk data in strings, those can be left in place, and are not read.
 */
#pragma once

#include "pickle/graph.h"

/* What becomes of a record. A number that is not negative stands in for it as an int. */
enum { RECORD_KEPT = -1, RECORD_LEFT_OUT = -2 };

/* No longer string can be read. */
#define PICKLE_STREAM_WINDOW ((size_t)1 << 20)

typedef struct {
    uint64_t offset, len; /* In the file. */
    const uint8_t *start; /* Its first `held` bytes: all of them, or at least a kilobyte. */
    size_t held;
} PickleString;

/* It has one of the two hooks. */
typedef struct {
    Blob *file;
    /*
     * Sees each object that has just been given its state, and may set *fate. Unless the object is
     * kept, no pointer into it may outlive the call. Must not add to the pickle's graph.
     */
    bool (*digest)(void *data, const Value *object, int64_t *fate, GError **error);
    /* Sees each text or bytes, and may set *value to stand for it. The string is then skipped. */
    bool (*place)(void *data, const PickleString *string, const Value **value, GError **error);
    void *data;
    /* If the pickled object has an attribute of this name, it and all later ones are left out. */
    const char *unwanted;

    /* The rest starts as zero. */
    uint64_t cut; /* Where in the file that name starts; 0 if it is not there. */
    uint8_t *window;
    uint64_t passed; /* Where in the file the window starts. */
    size_t span;     /* How much the next read may take. */
} PickleStream;

void pickle_stream_clear(PickleStream *stream);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PickleStream, pickle_stream_clear)

/* Goes to the start of the file. The bytes at hand are those from *at to *end. */
void pickle_stream_rewind(PickleStream *stream, const uint8_t **at, const uint8_t **end);
/* Where in the file `at` is. */
uint64_t pickle_stream_position(const PickleStream *stream, const uint8_t *at);
/* Passes over bytes that the file is known to have. */
void pickle_stream_skip(PickleStream *stream, const uint8_t **at, const uint8_t **end,
                        uint64_t len);
/* Moves the window on so that `len` bytes are at hand, if the file has as many left. */
bool pickle_stream_fill(PickleStream *stream, const uint8_t **at, const uint8_t **end, uint64_t len,
                        GError **error);
