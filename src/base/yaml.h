/* YAML as a walk over the values of its mappings. Nothing is built, and no alias is followed. */
#pragma once

#include "base/error.h"

/*
 * `keys` lead to the value; one is "" for a sequence, or if it is no scalar. `scalar` is NULL for a
 * mapping, a sequence or an alias.
 */
typedef bool (*YamlVisit)(void *data, char *const *keys, int depth, const char *scalar,
                          GError **error);

/* Fails with FORMAT, or with the visitor's error, naming `name`. */
bool yaml_walk(const char *name, const char *text, YamlVisit visit, void *data, GError **error);
