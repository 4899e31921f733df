/* Tells files that were added to a remote checkpoint, which stay local, from a save. */
#pragma once

#include "upload/depot.h"

/*
 * They are an addition if the store has a complete checkpoint of that name, and none of them is in
 * it, is a part, or is named like one of its files but for a number, as another rank's would be.
 */
bool addition_check(const Depot *depot, const Parcel *held, bool *is_addition, GError **error);
