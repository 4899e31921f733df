/* The plain XML that services answer with: elements and text, and nothing else of interest. */
#pragma once

#include "base/error.h"

/* Called as each element ends, with a path such as "Error/Code". `text` is that of a leaf. */
typedef void (*XmlVisit)(const char *path, const char *text, void *data);

/* Fails with IO, since a broken reply says nothing about the store. It may have visited a part. */
bool xml_walk(const char *bytes, size_t len, XmlVisit visit, void *data, GError **error);

/* The text of the first element at `path`, or NULL. */
char *xml_find(const char *bytes, size_t len, const char *path);
