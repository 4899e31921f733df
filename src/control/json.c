#include "control/json.h"

#define ANSWER_VERSION 1

json_object *answer_new(void)
{
    json_object *answer = json_object_new_object();
    json_set_count(answer, "version", ANSWER_VERSION);
    return answer;
}

void json_set_count(json_object *object, const char *key, uint64_t count)
{
    json_object_object_add(object, key, json_object_new_uint64(count));
}

void json_set_path(json_object *object, const char *key, const char *path)
{
    json_object_object_add(object, key, path ? json_object_new_string(path) : NULL);
}

uint64_t json_get_count(json_object *object, const char *key)
{
    return json_object_get_uint64(json_member(object, key, json_type_int));
}

bool json_is_true(json_object *object, const char *key)
{
    return json_object_get_boolean(json_member(object, key, json_type_boolean));
}

json_object *json_item(json_object *object, const char *key, size_t index)
{
    json_object *array = json_member(object, key, json_type_array);
    return array ? json_object_array_get_idx(array, index) : NULL;
}
