/* Delegation tokens in a file, such as YARN gives to a container and `hdfs fetchdt` writes. */
#pragma once

#include "store/hdfs/address.h"

/*
 * Sets *token to the file's token for these namenodes, in the form that WebHDFS takes, or to NULL
 * if it has none for them. A file that holds just that form is used for any. Fails with USAGE.
 */
bool webhdfs_token_read(const char *path, const Namenodes *namenodes, char **token, GError **error);
