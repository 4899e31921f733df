/* What the name of an adapter's tensor says, as PEFT, diffusers and kohya spell it. */
#pragma once

#include "format/weights.h"

typedef enum {
    KEY_A,
    KEY_B,
    KEY_B_BIAS,
    KEY_MAGNITUDE, /* DoRA's. */
    KEY_ALPHA,
    KEY_KINDS,
} KeyKind;

/* The tensors that adapt one module of the model. */
typedef struct {
    char *name;
    const Weight *parts[KEY_KINDS]; /* A and B are there, and are real matrices that fit. */
    bool is_embedding;
    bool is_kohya;
} AdaptedModule;

typedef struct {
    GPtrArray *modules; /* AdaptedModule, in the order of the file. */
    GPtrArray *plain;   /* Weight: the rest. */
} AdapterKeys;

/* Whether it is the name of a factor, of a known kind or not. */
bool key_is_factor(const char *name);

/* Borrows from `weights`. Fails on an unknown key and on half a pair; the message names no file. */
bool adapter_keys_read(AdapterKeys *keys, const Weights *weights, GError **error);
void adapter_keys_clear(AdapterKeys *keys);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(AdapterKeys, adapter_keys_clear)
