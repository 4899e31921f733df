#include "base/json_fields.h"

static json_object *print_field(const JsonField *field, const void *member)
{
    if (field->type == json_type_int)
        return *(const int64_t *)member ? json_object_new_int64(*(const int64_t *)member) : NULL;
    if (field->type == json_type_boolean)
        return *(const bool *)member ? json_object_new_boolean(true) : NULL;
    const char *text = *(const char *const *)member;
    g_autofree char *encoded = text ? g_uri_escape_string(text, "/=:", FALSE) : NULL;
    return encoded ? json_object_new_string(encoded) : NULL;
}

json_object *json_fields_print(const JsonField *fields, const void *value)
{
    json_object *object = json_object_new_object();
    for (; fields->name; fields++) {
        json_object *member = print_field(fields, (const char *)value + fields->offset);
        if (member)
            json_object_object_add(object, fields->name, member);
    }
    return object;
}

void json_fields_parse(json_object *object, const JsonField *fields, void *value)
{
    for (; fields->name; fields++) {
        json_object *found = json_member(object, fields->name, fields->type);
        void *member = (char *)value + fields->offset;
        if (found && fields->type == json_type_string)
            *(char **)member = g_uri_unescape_string(json_object_get_string(found), NULL);
        else if (found && fields->type == json_type_int)
            *(int64_t *)member = json_object_get_int64(found);
        else if (found)
            *(bool *)member = json_object_get_boolean(found);
    }
}

char *json_fields_line(json_object *object)
{
    int flags = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;
    return g_strconcat(json_object_to_json_string_ext(object, flags), "\n", NULL);
}
