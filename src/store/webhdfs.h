/* HDFS through its REST interface. `location` is [USER@]CLUSTER/PATH; see store_open(). */
#pragma once

#include "store/store.h"

Dir *hdfs_open(const char *location, const StoreOptions *options, GError **error);
Dir *webhdfs_open(const char *location, const StoreOptions *options, GError **error);
Dir *swebhdfs_open(const char *location, const StoreOptions *options, GError **error);
