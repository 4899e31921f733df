/*
 * For a pickle that is too long to hold, because it has very many small records. Its bytes pass
 * through a window, its memo keeps only what is used again, and each record can be digested as soon
 * as it is built, which gives its memory back. The file is read twice.
 */
#pragma once

#include "pickle/graph.h"

/* What becomes of a record. A number that is not negative stands in for it as an int. */
enum { RECORD_KEPT = -1, RECORD_LEFT_OUT = -2 };

typedef struct {
    Blob *file;
    /*
     * Sees each object that has just been given its state, and may set *fate. Unless the object is
     * kept, no pointer into it may outlive the call. Must not add to the pickle's graph.
     */
    bool (*digest)(void *data, const Value *object, int64_t *fate, GError **error);
    void *data;

    /* The rest starts as zero. */
    uint8_t *window;
    uint64_t passed; /* Where in the file the window starts. */
} PickleStream;

void pickle_stream_clear(PickleStream *stream);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PickleStream, pickle_stream_clear)

/* Goes to the start of the file. The bytes at hand are those from *at to *end. */
void pickle_stream_rewind(PickleStream *stream, const uint8_t **at, const uint8_t **end);
/* Moves the window on so that `len` bytes are at hand, if the file has as many left. */
bool pickle_stream_fill(PickleStream *stream, const uint8_t **at, const uint8_t **end, uint64_t len,
                        GError **error);
