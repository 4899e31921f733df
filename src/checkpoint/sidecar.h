/* The small tables that trainers keep beside their checkpoints. CRLF and a BOM are fine. */
#pragma once

#include "base/json.h"

/* A YAML mapping's top-level keys that have plain values, both as text. Fails with FORMAT. */
GHashTable *sidecar_read_yaml(Blob *file, GError **error);

/* The lines that are not blank, without the space around them. */
GStrv sidecar_read_lines(Blob *file, GError **error);

/* A number as YAML or Python writes it; NaN if it is none. */
double sidecar_number(const char *text);

/* Fails with FORMAT unless all of a JSON object is there. It builds nothing. */
bool sidecar_check_json(Blob *file, GError **error);
/* A JSON object, without those items of its array `list` whose text lacks `word`. */
json_object *sidecar_read_json(Blob *file, const char *list, const char *word, GError **error);
