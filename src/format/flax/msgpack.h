/*
 * Steps through MessagePack in a blob. A library would need each payload in memory, and here they
 * are arrays of gigabytes, which are only skipped.
 */
#pragma once

#include "base/blob.h"

typedef enum {
    MSGPACK_NIL,
    MSGPACK_BOOL,      /* integer */
    MSGPACK_INT,       /* integer */
    MSGPACK_FLOAT,     /* real */
    MSGPACK_TEXT,      /* `count` bytes follow */
    MSGPACK_BYTES,     /* `count` bytes follow */
    MSGPACK_EXTENSION, /* `count` bytes follow; `integer` is its type */
    MSGPACK_LIST,      /* `count` items follow */
    MSGPACK_MAP,       /* `count` keys follow, each with its item */
} MsgpackKind;

typedef struct {
    MsgpackKind kind;
    uint64_t count;
    int64_t integer;
    double real;
} MsgpackToken;

typedef struct {
    Blob *file;
    uint64_t position;
    /* The rest starts as zero. */
    uint8_t *window;
    uint64_t window_start;
    size_t window_size;
} Msgpack;

void msgpack_clear(Msgpack *in);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Msgpack, msgpack_clear)

/* Each fails with INCOMPLETE if the file ends first. */
bool msgpack_next(Msgpack *in, MsgpackToken *token, GError **error);
bool msgpack_skip(Msgpack *in, uint64_t len, GError **error);
/* Valid until the next call. The caller has bounded `len`. */
const uint8_t *msgpack_take(Msgpack *in, size_t len, GError **error);
