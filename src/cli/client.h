/* A subcommand's end of control/protocol.h: finds the mount that a path is in, and asks its daemon.
 */
#pragma once

#include "cli/term/progress_bar.h"
#include "control/json.h"

typedef struct {
    int fd;
    char *mountpoint; /* Absolute. */
    char *path;       /* What was asked for, below the mountpoint; "" for the mountpoint itself. */
} Client;

/* Looks up nothing inside the mount, so `path` may be absent or fail there. */
Client *client_open(const char *path, GError **error);
void client_close(Client *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Client, client_close)

/* {"command": command, "path": the client's}, for the caller to add to. */
json_object *client_request(const Client *client, const char *command);

/* Waits for the handler's result or error. `progress`, which may be NULL, follows the handler's. */
json_object *client_ask(Client *client, json_object *request, ProgressBar *progress,
                        GError **error);
