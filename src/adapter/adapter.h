/* LoRA adapters: their settings, and their exact mean as one adapter. merge.h folds them in. */
#pragma once

#include "base/json.h"
#include "format/weights_ops.h"

#define ADAPTER_CONFIG "adapter_config.json"   /* PEFT's, beside the weights. */
#define ADAPTER_HEADER "lora_adapter_metadata" /* diffusers', in the safetensors metadata. */

/* Errors from here name no view, and are fit to follow a view's name. */
typedef struct {
    const char *name; /* For messages. */
    Weights *weights;
    json_object *settings; /* NULL if it records none. */
    /* They are diffusers'. A pipeline's keys each start with their part of it, as in "unet.r". */
    bool is_in_header;
    double coefficient; /* Its weight in a mean. */
} Adapter;

/* Whether the weights hold factors, of LoRA or of a method like it. */
bool adapter_has_factors(const Weights *weights);

/*
 * Sets the settings, which the caller must put, from the listed ADAPTER_CONFIG or else from the
 * `metadata` of a safetensors file. `dir` and `metadata` may be NULL.
 */
bool adapter_read_settings(Adapter *adapter, Dir *dir, const Listing *listing,
                           const Value *metadata, GError **error);

/* The length of the part of a pipeline that a tensor's name starts with, as "unet." has 5; or 0. */
size_t adapter_part_length(const Adapter *adapter, const char *name);

/* A setting that applies to the module of that name. NULL if it is not there, or is null. */
json_object *adapter_setting(const Adapter *adapter, const char *module, const char *key);

/* Refuses, by name, any setting but those with which the update is known to be scale * BA. */
bool adapter_check_settings(const Adapter *adapter, bool is_for_mean, GError **error);

/* Whether the mean of its tensors one by one is not the mean of the models that they make. */
bool adapter_is_nonlinear(const Adapter *adapter);

/*
 * The adapter whose update is the mean of theirs: A's joined along axis 0 and B's along axis 1, in
 * order. Its settings are theirs after adapter_scale_settings(). Fails if there is none.
 */
Weights *adapter_mean(const Adapter *adapters, size_t count, NanLog *nans, GError **error);
/* A copy of its settings for `count` times the rank, at 1 / count of the scale. */
json_object *adapter_scale_settings(const Adapter *adapter, size_t count);

/*
 * The adapter in DeepSpeed's master weights, under the names of the file that PEFT would save.
 * `stored` is that file, or NULL if the trainer could not write it. `name` is the adapter's.
 */
Weights *adapter_from_masters(Weights *stored, State *masters, const char *name,
                              const Adapter *adapter, GError **error);
