/* A model's settings, from whatever records them, as a flat table of texts. */
#pragma once

#include "base/blob.h"
#include "pickle/value.h"

typedef struct {
    char *name; /* For messages. */
    /*
     * A name, dotted if it is nested, to its value as JSON spells it, but with no quotes. What is
     * null is left out. A list is its items with a space after each, and a mapping is "{}".
     */
    GHashTable *values;
} Settings;

Settings *settings_new(const char *name);
void settings_free(Settings *settings); /* Accepts NULL. */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Settings, settings_free)

/* Each adds to the settings. */

/* A pickled Namespace or dict; accepts NULL. */
void settings_add_value(Settings *settings, const Value *value);
/* A JSON or YAML file, by its suffix; with `section`, only the mapping under that key. */
bool settings_add_file(Settings *settings, Blob *file, const char *section, GError **error);

/* These accept NULL. The text is NULL, and the number NaN, if there is no such setting. */
const char *settings_text(const Settings *settings, const char *name);
double settings_number(const Settings *settings, const char *name);
bool settings_is_true(const Settings *settings, const char *name);
