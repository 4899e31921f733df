/* A stored folder, with the virtual names that it gets if it is a run. */
#pragma once

#include "overlay/overlay.h"
#include "run/run.h"
#include "tree/node.h"
#include "tree/options.h"

/* Takes `copies`. */
Node *stored_dir_new(Copies *copies, const Entry *entry, const TreeOptions *options);

/* What a walkable node resolves to. Borrowed. Fails with ABSENT unless it is a stored folder. */
const Overlay *stored_dir_resolve(Node *node, GError **error);
/* Whether it has been looked into, and is a stored folder that is in no checkpoint. */
bool stored_dir_is_merged(const Node *node);

/* Those that hold in a stored folder that has been looked into. */
const TreeOptions *stored_dir_options(const Node *node);

/* The run that a walkable node is. Fails with ABSENT for any other node. */
Run *stored_dir_open_run(Node *node, GError **error);
