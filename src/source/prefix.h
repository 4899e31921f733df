/* NAME=SOURCE: a source shown under a folder of its own. */
#pragma once

#include "base/access.h"

/* A folder that holds only `inner`, at the relative path `path`. */
Dir *prefix_new(const char *path, Dir *inner, Access access);
