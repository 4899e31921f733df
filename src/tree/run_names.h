/* The names that a run gets: latest, best, fp32/, weights/, avg/ and @index.json. */
#pragma once

#include "run/run.h"
#include "tree/node.h"
#include "tree/options.h"

#define INDEX_NAME "@index.json"

/* Whether `name` would be a virtual one in a run that has the `stored` names. */
bool virtual_is_name(const Listing *stored, const char *name, const TreeOptions *options);
/* Whether it is the @ spelling of one. */
bool virtual_is_reserved(const char *name);
/* Whether it is one of them, with or without the "@". */
bool virtual_is_either_spelling(const char *name);
/* That name with nothing behind it: a folder that cannot be walked, or a link to nowhere. */
Node *virtual_placeholder(const char *name);

/* The node borrows `run`. */
Node *virtual_lookup(Run *run, const char *name, const TreeOptions *options, GError **error);

/*
 * Appends the listed names, spelled with "@" where `stored` has the bare one. If the run could not
 * be opened, `run` is NULL and *failure says why: the names are then listed, and fail when used.
 */
bool virtual_list(Run *run, GError **failure, const Listing *stored, const TreeOptions *options,
                  GPtrArray *nodes, GError **error);
