/* Finds the model that an adapter is merged into. */
#pragma once

#include "tree/tree.h"

/*
 * The complete folder that --base names. Without that option, it is the base that `adapter`
 * records, if that lies in a source or in the user's Hugging Face cache: no other path is ever
 * read. Those who may not read the base are taken from `readers`.
 */
Checkpoint *base_model_open(const TreeOptions *options, const Checkpoint *adapter, Access *readers,
                            GError **error);

/* The same for --base as a folder, which need hold no weights. The caller must clear it. */
bool base_folder_open(const TreeOptions *options, Subdir *folder, Access *readers, GError **error);
