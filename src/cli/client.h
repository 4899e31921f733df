/* A subcommand's end of control/protocol.h: it asks the daemon of a mount, or a tree of its own. */
#pragma once

#include "cli/direct.h"
#include "cli/term/progress_bar.h"
#include "control/json.h"
#include "control/server.h"

typedef struct {
    int fd;
    char *mountpoint; /* Absolute; or with no mount, the top of `direct`. */
    char *path;       /* What was asked for, below the mountpoint; "" for the mountpoint itself. */
    Direct *direct;   /* NULL on a mount. */
    Control *control; /* Likewise. */
} Client;

/* Looks up nothing inside the mount, so `path` may be absent or fail there. USAGE if in none. */
Client *client_open(const char *path, GError **error);
/* Takes `direct`. */
Client *client_open_direct(Direct *direct);
void client_close(Client *client);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Client, client_close)

/* {"command": command, "path": the client's}, for the caller to add to. */
json_object *client_request(const Client *client, const char *command);

/* Waits for the handler's result or error. `progress`, which may be NULL, follows the handler's. */
json_object *client_ask(Client *client, json_object *request, ProgressBar *progress,
                        GError **error);
