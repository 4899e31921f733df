/* Mounting, for the commands that do it. */
#pragma once

#include "cli/command.h"

/* Serves until the mount ends. `on_ready` is given the options, once the mount answers. */
ExitCode mount_and_serve(Options *options, void (*on_ready)(void *options));
