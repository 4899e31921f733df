/* A tensor: a type, a shape, and where its elements lie. It belongs to a Graph. */
#pragma once

#include "base/blob.h"
#include "tensor/dtype.h"

/* Bytes that one tensor or several are cut from. */
typedef struct {
    Blob *bytes;
    uint64_t size;
    Dtype dtype;                    /* As declared; DTYPE_U8 if untyped. */
    const struct Value *class;      /* The global that a torch file declares it with, or NULL. */
    const char *unsupported_reason; /* As in Tensor. If set, `bytes` is NULL. */
} Storage;

typedef struct {
    /* Why it cannot be read, to follow its name: "is sparse...". If set, nothing below is. */
    const char *unsupported_reason;
    Dtype dtype;
    unsigned rank;
    const uint64_t *shape;
    const uint64_t *strides; /* In elements; NULL if row-major. */
    const Storage *storage;
    uint64_t start; /* In bytes. The reader has checked that every element is in the storage. */
} Tensor;

/* False if the shape is past LIMIT_ELEMENTS. */
bool shape_count(const uint64_t *shape, unsigned rank, uint64_t *count);

/* Its own or its storage's. The functions below are for tensors that have none. */
const char *tensor_unsupported_reason(const Tensor *tensor);

uint64_t tensor_count(const Tensor *tensor);
bool tensor_same_shape(const Tensor *one, const Tensor *other);
/* "[2,3]", for the caller to free. */
char *tensor_shape_text(const Tensor *tensor);
/* For a GHashTable in which Tensors are equal if they are the same elements of one storage. */
gboolean tensor_is_tied(const void *a, const void *b);
guint tensor_hash(const void *data);

/* The elements in row-major order: a nameless blob that outlives the tensor. Reads nothing. */
Blob *tensor_open(const Tensor *tensor);
