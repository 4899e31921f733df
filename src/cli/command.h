/* The subcommands, and what they share. Each has a file of its own, and a row in main.c. */
#pragma once

#include "cli/client.h"
#include "cli/options.h"

typedef enum {
    EXIT_OK = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,  /* A bad option or argument. */
    EXIT_SOURCE = 3, /* A source cannot be opened. */
    EXIT_MOUNT = 4,  /* FUSE or the mountpoint is not usable, or the path is in no mount. */
    EXIT_ABSENT = 5, /* The tree has no such name. */
    EXIT_DENIED = 6, /* A store, or the mount's owner, does not permit it. */
} ExitCode;

typedef struct {
    const char *name;
    const char *operands;    /* For the usage line. */
    unsigned fewest, most;   /* Of operands. */
    const char *summary;     /* One line. */
    const char *details;     /* Whole lines, or NULL. */
    const char *example;     /* Whole lines, indented. */
    const Option *options;   /* Its own, ending with an empty row; or NULL. */
    bool opens_tree;         /* It also takes the options of a mount. */
    bool takes_command_line; /* What follows "--" is a program to run, not operands. */
    ExitCode (*run)(Options *options);
} Command;

/* For the details of those that command_connect() gives a tree of their own. */
#define HELP_WITHOUT_MOUNT                                                                         \
    "PATH is in a mount, or is a local path or an address such as s3://BUCKET/RUN. The\n"          \
    "options from --source on are for those two.\n"

extern const Command command_explain;
extern const Command command_get;
extern const Command command_ls;
extern const Command command_mount;
extern const Command command_prefetch;
extern const Command command_prune;
extern const Command command_refresh;
extern const Command command_resolve;
extern const Command command_run;
extern const Command command_status;
extern const Command command_sync;
extern const Command command_unhide;
extern const Command command_unmount;
extern const Command command_verify;

/* Prints the error as one line on standard error, and returns `code`. */
ExitCode command_fail(ExitCode code, const GError *error);
/* The same for a wrong command line. */
ExitCode command_misused(const char *message);
/* The same for an error of client_open(). */
ExitCode command_fail_to_connect(const GError *error);
/* The code for an error of the tree or of a handler. */
ExitCode command_code(const GError *error);

/* Opens a tree around `path`, with no mount; or prints why it cannot. */
ExitCode command_open_direct(Options *options, const char *path, bool deletes, Direct **direct);
/*
 * Sets *client for the mount that `path` is in; or if there is none and the command `opens_tree`,
 * for a tree of its own, which can delete from a store if `deletes`. Or prints why it cannot.
 */
ExitCode command_connect(Options *options, const char *path, bool deletes, Client **client);
/* As command_ask(), with a client_request(). `label` is for the progress bar. */
ExitCode command_send(Client *client, json_object *request, const char *label,
                      json_object **result);
/* Both of those, for a request that has only the path and deletes nothing. */
ExitCode command_query(Options *options, const char *command, const char *path, Client **client,
                       json_object **result);

/*
 * Sends `command` to the mount that `path` is in, and sets *result, which is given the
 * "mountpoint"; or prints why it cannot.
 * A terminal shows the handler's progress meanwhile. To send more than the path, see client.h.
 */
ExitCode command_ask(const char *command, const char *path, json_object **result);

/* A whole subcommand: asks about its operand or else ".", and prints the result, or its JSON. */
ExitCode command_report(Options *options,
                        void (*print)(json_object *result, const Options *options));
