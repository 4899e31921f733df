/* A struct as a JSON object, for stored state. Texts have %XX escapes, so any bytes survive. */
#pragma once

#include "base/json.h"

#include <stddef.h>

/* The member is a `char *`, an `int64_t` or a `bool`. A table ends with a zeroed row. */
typedef struct {
    const char *name;
    json_type type;
    size_t offset;
} JsonField;

#define JSON_TEXT(type, member)                                                                    \
    {                                                                                              \
#member, json_type_string, offsetof(type, member)                                          \
    }
#define JSON_INT(type, member)                                                                     \
    {                                                                                              \
#member, json_type_int, offsetof(type, member)                                             \
    }
#define JSON_FLAG(type, member)                                                                    \
    {                                                                                              \
#member, json_type_boolean, offsetof(type, member)                                         \
    }

/* Leaves out what is NULL, 0 or false. */
json_object *json_fields_print(const JsonField *fields, const void *value);
/* Sets the members that `object`, which may be NULL, has. The texts are the caller's to free. */
void json_fields_parse(json_object *object, const JsonField *fields, void *value);
/* The object on one line, with its newline. */
char *json_fields_line(json_object *object);
