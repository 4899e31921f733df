/* The subcommands, and the exit codes that they share. */
#pragma once

#include "cli/options.h"

typedef enum {
    EXIT_OK = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,  /* A bad option or argument. */
    EXIT_SOURCE = 3, /* A source cannot be opened. */
    EXIT_MOUNT = 4,  /* FUSE or the mountpoint is not usable. */
} ExitCode;

/* Prints the error as one line on standard error, and returns `code`. */
ExitCode command_fail(ExitCode code, const GError *error);

ExitCode command_mount(Options *options);
