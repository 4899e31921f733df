/* JSON as trainers and services write it: NaN, Infinity, a byte order mark and CRLF are fine. */
#pragma once

#include "base/blob.h"

#include <json.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

/* Parses a document whose top level is an object, or fails with FORMAT or LIMIT, naming `name`. */
json_object *json_parse(const char *name, const void *bytes, size_t len, GError **error);

/* The same for a whole blob; fails with LIMIT above `limit` bytes. */
json_object *json_read(Blob *blob, size_t limit, GError **error);

/* Borrowed members. They give NULL or false if `object` is NULL or the type is another. */
json_object *json_member(json_object *object, const char *key, json_type type);
const char *json_text(json_object *object, const char *key);
bool json_number(json_object *object, const char *key, double *number);

/* Add a member that stays valid JSON: NULL and non-finite become null, bad UTF-8 U+FFFD. */
void json_set_text(json_object *object, const char *key, const char *text);
void json_set_number(json_object *object, const char *key, double number);
json_object *json_new_text(const char *text);

/* The document, indented, with a final newline. */
GBytes *json_print(json_object *object);
