/* The daemon's end of protocol.h: it runs each request on a worker. Any thread may call; none
 * waits. */
#pragma once

#include "control/protocol.h"
#include "upload/uploader.h"

typedef struct Control Control;

Control *control_new(Tree *tree, Uploader *uploader);
/* Cancels the requests that are being served, and waits for them. */
void control_free(Control *control);

typedef struct {
    uint64_t handle;    /* Stands for the open folder, until control_hang_up(). */
    const char *folder; /* Its path in the tree. */
    User *user;         /* NULL for the owner and root. control_send() may take it. */
    unsigned inodes;    /* How many the kernel holds now. */
    bool is_direct;     /* It is this process. */
} Caller;

/* Both return 0, or an errno for a caller that does not keep to the protocol. */
int control_send(Control *control, Caller *caller, const WirePacket *packet);
int control_receive(Control *control, uint64_t handle, WirePacket *packet);

void control_hang_up(Control *control, uint64_t handle);
