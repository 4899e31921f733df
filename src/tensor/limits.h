/* What one checkpoint file may ask of the program. Past any of these the error is LIMIT. */
#pragma once

#define LIMIT_PICKLE_BYTES (64 << 20)
#define LIMIT_HEADER_BYTES (64 << 20) /* Of a safetensors file, read or written. */
#define LIMIT_GRAPH_BYTES (96 << 20)  /* The memory that one file's parsed metadata takes. */
#define LIMIT_OBJECTS 4000000         /* On a pickle's stack, and in its memo. */
#define LIMIT_DEPTH 2000              /* Of objects within objects. */
#define LIMIT_WALK_STEPS 20000000     /* Values visited in one search of a graph. */
#define LIMIT_TENSORS 500000          /* In one model. */
#define LIMIT_NAME_BYTES 4096         /* Of a tensor's name. */
#define LIMIT_RANK 32
#define LIMIT_MATRIX_SIDE (1 << 22) /* Rows or columns of a weight that has an adapter. */
#define LIMIT_ADAPTER_RANK 16384
#define LIMIT_WEIGHT_SETS 1000 /* Beside the model, in a file that checkpoint.pt is made of. */

/* In one tensor. Times LIMIT_TENSORS and the widest type, this still fits an off_t. */
#define LIMIT_ELEMENTS (1ULL << 39)
