/* From the cluster that a source names to the HTTP addresses of its namenodes. */
#pragma once

#include "base/error.h"

typedef enum { SCHEME_HDFS, SCHEME_WEBHDFS, SCHEME_SWEBHDFS } HdfsScheme;
/* The one that `address` starts with. */
HdfsScheme hdfs_scheme(const char *address);

typedef struct {
    GPtrArray *origins; /* "http://HOST:PORT" for each namenode; never empty. */
    char *service;      /* The nameservice, or NULL. */
} Namenodes;

/*
 * `authority` is empty for fs.defaultFS, a nameservice, or HOST[:PORT] once or more with commas
 * between. Hadoop's settings are read unless it gives HTTP ports. Every error is USAGE.
 */
Namenodes *namenodes_find(HdfsScheme scheme, const char *authority, GError **error);
void namenodes_free(Namenodes *namenodes);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Namenodes, namenodes_free)

/* The host of `url` and then its numeric addresses, by which Hadoop often knows it. May wait. */
GStrv webhdfs_host_names(const char *url);
