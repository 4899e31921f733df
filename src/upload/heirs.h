/* Keeps a view that is open readable when the local files that it is made of are freed. */
#pragma once

#include "upload/depot.h"

/* Makes the stored copy of each member its heir. The caller has verified that it is the same. */
bool heirs_appoint(const Depot *depot, const Parcel *parcel, GError **error);
