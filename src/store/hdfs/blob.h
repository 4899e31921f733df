/* One version of a file on HDFS. */
#pragma once

#include "base/dir.h"
#include "store/hdfs/cluster.h"

/* The file that `entry` describes, in the folder `dir`; `path` is the file's own on the cluster. */
Blob *webhdfs_blob_new(Cluster *cluster, const Dir *dir, const char *path, const Entry *entry);
