/* Writing and reading the JSON that handlers answer with. Users see it too, under --json. */
#pragma once

#include "base/json.h"

/* {"version": 1}. Fields may be added under one version, but never change their meaning. */
json_object *answer_new(void);

void json_set_count(json_object *object, const char *key, uint64_t count);
/* Unlike json_set_text(), it keeps bytes that are not UTF-8, so that the path stays usable. */
void json_set_path(json_object *object, const char *key, const char *path);

/* They give 0, false or NULL if there is no such member. The item is borrowed. */
uint64_t json_get_count(json_object *object, const char *key);
bool json_is_true(json_object *object, const char *key);
json_object *json_item(json_object *object, const char *key, size_t index);

/* Declares `item`, and runs through the array under `key`. The body may not `break`. */
#define JSON_FOR_EACH(item, object, key)                                                           \
    for (size_t item##_at = 0; json_item(object, key, item##_at); item##_at++)                     \
        for (json_object * (item) = json_item(object, key, item##_at); (item); (item) = NULL)
