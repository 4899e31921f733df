/* Tars of samples are often named by bare numbers, as checkpoints are, and costly to look into. */
#pragma once

#include "overlay/overlay.h"

/*
 * Whether the names in a merged folder that could be checkpoints are such tars, going by how they
 * begin. That is a guess: it is good for leaving names out of a listing, and never for a choice.
 */
bool data_set_is(const Overlay *overlay, const Listing *listing, bool *is_data, GError **error);
