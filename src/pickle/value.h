/*
 * The inert graph that a checkpoint holds: what unpickling would build, with nothing executed.
 * Values are immutable, may be shared or cyclic, and live as long as their State.
 * Every function here accepts NULL for a value and then finds nothing.
 */
#pragma once

#include "base/error.h"

typedef struct Value Value;

/* The item of a dict under a text key, or an object's attribute (Namespace, OmegaConf too). */
const Value *value_get(const Value *value, const char *key);
/* Follows a dotted path. A number indexes a list, from the end if negative; keys may hold dots. */
const Value *value_at(const Value *value, const char *path);

/* The items of a dict, list or tuple, in order. value_key() is NULL except for a dict. */
size_t value_count(const Value *value);
const Value *value_item(const Value *value, size_t index);
const Value *value_key(const Value *value, size_t index);

/*
 * A string, or the text that an enum member or a path stands for; else NULL. Also NULL if it is too
 * long to be a name: a pickle can use one string as a million keys, and each is hashed or matched.
 */
const char *value_text(const Value *value);

/*
 * A bool, int, float, numpy scalar or one-element tensor. Reading a tensor can fail in the usual
 * ways; any other value fails with ABSENT.
 */
bool value_number(const Value *value, double *number, GError **error);
