/* A local path or an address, as the folders that could be the top of a tree that holds it. */
#pragma once

#include "base/error.h"

typedef struct {
    char *origin;   /* "s3://bucket", or "" if it is local. */
    char **names;   /* From there down, with no "." or "..". */
    guint highest;  /* The top is best made of this many of them... */
    guint lowest;   /* ...and can be made of up to this many, which if local are real folders. */
    char *web_file; /* In place of those, the one file on a web server that holds the names. */
} Place;

bool place_is_address(const char *given);

/* Fills in the zeroed place. It asks no store. */
bool place_parse(const char *given, Place *place, GError **error);
void place_clear(Place *place);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Place, place_clear)

/* The source that the first `count` names make. */
char *place_source(const Place *place, guint count);
/* Whether that is a local folder with a ckptfs.conf. */
bool place_has_settings(const Place *place, guint count);

/* `rest` without "." and "..", or NULL if it climbs out of where it starts. */
char *place_plain_path(const char *rest);
