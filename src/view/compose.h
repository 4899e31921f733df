/* The parts of a View that its sources in this folder share. */
#pragma once

#include "view/view.h"

/* Fills in the weights and what follows from them. `base` may be NULL. Errors name no view. */
bool view_compose(View *view, const ViewInput *inputs, size_t count, const BaseModel *base,
                  GError **error);

/* Each lays out one file, under the given name and id. */
Blob *write_safetensors(const View *view, const char *name, const char *id, GError **error);
Blob *write_checkpoint(const View *view, const char *name, const char *id, GError **error);
Blob *write_state_dict(const View *view, const char *name, const char *id, GError **error);
Blob *write_description(const View *view, const ViewInput *inputs, size_t count,
                        const BaseModel *base);

/*
 * The JSON of a header's `__metadata__`: the source's, which may be NULL, but for what no longer
 * holds. `joined` adapters were made one; `settings`, unless NULL, replace diffusers' own.
 */
char *write_metadata(const Value *stored, size_t joined, json_object *settings);
