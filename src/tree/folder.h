/* A stored folder, with the virtual names that it gets if it is a run. */
#pragma once

#include "tree/node.h"
#include "tree/options.h"

/* Takes `dir`, an overlay or a folder below a checkpoint. */
Node *folder_new(Dir *dir, const Entry *entry, const TreeOptions *options);
