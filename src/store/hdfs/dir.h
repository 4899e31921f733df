/* HDFS through its REST interface. `location` is [USER@]CLUSTER/PATH; see store_open(). */
#pragma once

#include "store/hdfs/cluster.h"
#include "store/store.h"

Dir *hdfs_open(const char *location, const StoreOptions *options, GError **error);
Dir *webhdfs_open(const char *location, const StoreOptions *options, GError **error);
Dir *swebhdfs_open(const char *location, const StoreOptions *options, GError **error);

/* NULL if `dir` is not on HDFS. Both are borrowed; the path is absolute. */
Cluster *webhdfs_locate(Dir *dir, const char **path);
