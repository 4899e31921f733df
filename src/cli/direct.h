/* A tree that a subcommand opens for itself, around a local path or an address, with no mount. */
#pragma once

#include "cli/options.h"
#include "upload/uploader.h"

typedef struct {
    Tree *tree;
    Uploader *uploader; /* Only after direct_allow_deleting(), and for a store. */
    char *top;          /* The tree's source; "" if --source made the tree. */
    char *path;         /* What was asked for, in the tree. */
    /* Private. */
    char *scratch;
} Direct;

/*
 * With --source, a relative `given` is a path in the tree of those sources. It changes `options`,
 * which must outlive it. ABSENT says that a local folder on the way is missing or empty, as it
 * would be if a filesystem were not mounted.
 */
Direct *direct_open(Options *options, const char *given, GError **error);
/* Opens the tree again, as a node that has saved nothing would, so that it can change a store. */
bool direct_allow_deleting(Direct *direct, Options *options, GError **error);
/* Stops every wait of the program. */
void direct_close(Direct *direct);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Direct, direct_close)

/* A path of the tree as direct_open() takes it, with each archive under its stored name. */
char *direct_address(const Direct *direct, const char *path);
