/* A LoRA adapter folded into the model that it was trained on. */
#pragma once

#include "adapter/adapter.h"

#define HEAD_WEIGHT "lm_head.weight"

typedef struct {
    const char *name; /* For messages. */
    Weights *weights;
    json_object *config; /* Its config.json. */
} BaseModel;

/* Refuses, by name, an adapter that no base would help. */
bool adapter_check_merge(const Adapter *adapter, GError **error);

/* The tensors that the adapter changes or adds, under the base's names. */
Weights *adapter_fold(const Adapter *adapter, const BaseModel *base, GError **error);

/* The base's token embedding, or NULL. */
const Weight *base_find_embedding(const BaseModel *base);

/*
 * Makes the base's config fit the model with those changes: an untied head, more tokens, a new
 * classifier. False if it already did.
 */
bool base_edit_config(const BaseModel *base, const Adapter *adapter, const Weights *changes);
