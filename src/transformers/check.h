/* Whether transformers, given the renamed tensors, computes what Megatron does. */
#pragma once

#include "format/weights.h"
#include "transformers/settings.h"

/* What the tensors do not show by themselves. */
typedef struct {
    uint64_t heads, groups, head_size; /* Of the attention. */
    uint64_t vocabulary;               /* Without its padding. */
} Sizes;

/* Each fails with UNSUPPORTED, naming the setting. */

/* Whether the mapping covers Megatron's settings. */
bool check_settings(const Settings *settings, GError **error);
/* Whether a config.json describes those settings and the renamed tensors. */
bool check_config(const Settings *config, const Settings *settings, const Sizes *sizes,
                  const Weights *renamed, GError **error);
