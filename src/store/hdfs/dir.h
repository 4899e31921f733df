/* HDFS through its REST interface. `location` is [USER@]CLUSTER/PATH; see store_open(). */
#pragma once

#include "store/hdfs/cluster.h"
#include "store/store.h"

Dir *hdfs_open(const char *scheme, const char *location, const StoreOptions *options,
               GError **error);

/* As it was at the first listing. Until then, the folder counts as private. */
uint32_t hdfs_top_mode(const Dir *top);

/* `dir` is on HDFS. Both are borrowed; the path is absolute. */
Cluster *webhdfs_locate(Dir *dir, const char **path);
