/* The small tables that trainers keep beside their checkpoints. CRLF and a BOM are fine. */
#pragma once

#include "base/blob.h"

/* A YAML mapping's top-level keys that have plain values, both as text. Fails with FORMAT. */
GHashTable *sidecar_read_yaml(Blob *file, GError **error);

/* The lines that are not blank, without the space around them. */
GStrv sidecar_read_lines(Blob *file, GError **error);

/* A number as YAML or Python writes it; NaN if it is none. */
double sidecar_number(const char *text);
