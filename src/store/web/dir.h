/* One file on a web server, as a folder that lists it under its base name. See store_open(). */
#pragma once

#include "store/store.h"

Dir *web_open(const char *scheme, const char *location, const StoreOptions *options,
              GError **error);
