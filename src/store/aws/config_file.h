/* Reads ~/.aws/config and ~/.aws/credentials. No message quotes a line, which may be a secret. */
#pragma once

#include "store/aws/config.h"

/* A file that is not there has no values. Fails with USAGE. */
GHashTable *aws_file_read(const char *path, AwsFile file, GError **error);
GHashTable *aws_file_parse(const char *path, const char *text, AwsFile file, GError **error);

/* `kind` is "profile" or "services"; a nested key is "s3.endpoint_url". NULL if it is empty. */
const char *aws_file_get(GHashTable *values, const char *kind, const char *name, const char *key);
bool aws_file_has_profile(GHashTable *values, const char *profile);
