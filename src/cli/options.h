/* One table of options, each of which is --name=value, -o name=value and a key of --config. */
#pragma once

#include "cli/option_values.h"
#include "tree/options.h"
#include "upload/options.h"

#include <stddef.h>
#include <stdio.h>

typedef struct {
    const char *name;
    const char *value_name; /* NULL for a switch. */
    ValueParser parse;
    size_t offset;
    const char *help;
} Option;

#define NOT_GIVEN G_MAXUINT
#define AT(field) offsetof(Options, field)
#define OPTION_JSON                                                                                \
    {                                                                                              \
        "json", NULL, option_parse_switch, AT(json), "print JSON"                                  \
    }

typedef struct {
    const char *command;
    GPtrArray *accepted; /* Option: those that the command takes. */
    bool opens_tree;
    TreeOptions tree;
    UploadOptions upload;
    const char *tree_option; /* The name of one that was given for `tree`, or NULL. */
    char *log_file;
    bool foreground, help, version;
    bool read_only; /* The last of "ro" and "rw" was "ro". */
    /* Subcommands' own. */
    bool json, list, prometheus, force, allow_incomplete;
    bool removed, yes;
    unsigned keep_last, keep_best, keep_every; /* Or NOT_GIVEN. */
    char *path, *output;
    double stall_timeout;
    GPtrArray *exclude;
    GPtrArray *mount_options; /* Passed on to the kernel and libfuse. */
    GPtrArray *operands;      /* The arguments that are not options. */
    char **command_line;      /* What follows "--" for `run`, or NULL. Borrowed. */
} Options;

/* The arguments are those of a Command. */
void options_init(Options *options, const char *command, const Option *own, bool opens_tree);
void options_clear(Options *options);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Options, options_clear)

/* `value` is NULL if none was given. A name may have "_" for "-", and any letter case. */
bool options_set(Options *options, const char *name, const char *value, GError **error);
/* False for a switch, and for a name that is no option. */
bool options_takes_value(const Options *options, const char *name);

/* --upload implies --writable, and its source. Call it once all the sources are known. */
bool options_imply_upload(Options *options, GError **error);

void options_print_help(const Options *options, FILE *out);
