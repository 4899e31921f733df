/* A Megatron model under the names that transformers gives the Llama and Qwen families. */
#pragma once

#include "format/weights.h"
#include "transformers/settings.h"

/* Whether the names are those of a Megatron language model. */
bool transformers_can_rename(const Weights *weights);

/*
 * Reads no tensor. `config` is the config.json that goes with the result, or NULL. Fails with
 * UNSUPPORTED, naming the setting or tensor, unless transformers would compute the same model.
 */
Weights *transformers_rename(Weights *weights, const Settings *settings, const Settings *config,
                             GError **error);
