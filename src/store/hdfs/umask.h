/* WebHDFS leaves it to its clients to apply fs.permissions.umask-mode. */
#pragma once

#include "store/hdfs/cluster.h"

/* One try. It is the client's setting, else the namenode's if that may be seen, else 022. */
bool cluster_find_umask(Cluster *cluster, uint32_t *mask, Attempt *attempt, GError **error);

/* From "027" or "u=rwx,g=r-x,o=". False if it is neither; accepts NULL. */
bool hdfs_parse_umask(const char *text, uint32_t *mask);
