/* One table of options, each of which is --name=value, -o name=value and a key of --config. */
#pragma once

#include "tree/options.h"

#include <stdio.h>

typedef struct {
    TreeOptions tree;
    char *log_file;
    bool foreground, help, version;
    GPtrArray *mount_options; /* Passed on to the kernel and libfuse. */
    GPtrArray *operands;      /* The arguments that are not options. */
} Options;

void options_init(Options *options);
void options_clear(Options *options);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Options, options_clear)

/* `value` is NULL if none was given. A name may have "_" for "-", and any letter case. */
bool options_set(Options *options, const char *name, const char *value, GError **error);
/* False for a switch, and for a name that is no option. */
bool options_takes_value(const char *name);

void options_print_help(FILE *out);
