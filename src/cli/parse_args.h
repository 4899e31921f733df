/* The three spellings of an option: on the command line, in -o, and in a --config file. */
#pragma once

#include "cli/options.h"

/* `args` ends with NULL. The command line wins over a config file, wherever that is named. */
bool parse_args(Options *options, char **args, GError **error);

/* Applies the lines of a config file: "name = value", "name", or a comment. `name` is for errors.
 */
bool parse_config(Options *options, const char *name, const char *text, GError **error);
