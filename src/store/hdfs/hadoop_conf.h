/* The settings of a Hadoop client. */
#pragma once

#include "base/error.h"

typedef struct HadoopConf HadoopConf;

/*
 * Reads core-site.xml and hdfs-site.xml in $HADOOP_CONF_DIR, else in $HADOOP_HOME/etc/hadoop, else
 * in /etc/hadoop/conf. Either file may be missing. Every error here is USAGE.
 */
HadoopConf *hadoop_conf_load(GError **error);
void hadoop_conf_free(HadoopConf *conf);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HadoopConf, hadoop_conf_free)

/* A new string with ${...} expanded, or NULL if the property is unset or empty. */
char *hadoop_conf_get(const HadoopConf *conf, const char *key);
