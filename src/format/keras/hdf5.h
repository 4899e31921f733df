/*
 * The part of HDF5 that h5py writes by default. libhdf5 has one lock for the whole process, so a
 * source that stalled in it would hold up all the others.
 */
#pragma once

#include "pickle/graph.h"

#define HDF5_MAGIC "\x89HDF\r\n\x1a\n"

/* Fails with INCOMPLETE if a file of any version is cut short, or is still open for writing. */
bool hdf5_check(Blob *file, GError **error);

/*
 * The root group: a dict for each group, and a tensor for each dataset, whose storage is all of the
 * file. A dataset that is stored in another way than plainly has an unsupported_reason.
 */
const Value *hdf5_read(Blob *file, Graph *graph, GError **error);
