/*
 * A folder that is named after its model, such as gpt2-1000/, may be a checkpoint or a run with one
 * file in it. So it stays a merged folder, in which virtual names work, but has one source's model.
 */
#pragma once

#include "overlay/overlay.h"

/* Sets `is_model_folder`, and takes the other sources' models out of the overlay's layers. */
bool model_folder_settle(Overlay *overlay, GError **error);
