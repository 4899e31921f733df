/* Finds a view's inputs within bounded memory, however many they are. */
#pragma once

#include "base/parallel.h"
#include "view/view.h"

/* `find` fills in the input of that index. Older ones may then become twins. Fails with LIMIT. */
bool many_inputs_find(const ViewSpec *spec, ViewInput *inputs, ParallelStep find, void *data,
                      GError **error);
