/* What the handlers share, and how a request that may wait for a network is served. */
#pragma once

#include "control/server.h"
#include "fuse/alias/holds.h"
#include "fuse/alias/link_reads.h"
#include "fuse/inodes.h"
#include "fuse/locks.h"
#include "fuse/rm_virtual.h"
#include "fuse/save_guard.h"
#include "fuse/workers.h"
#include "readahead/load_tracker.h"
#include "tree/tree.h"

typedef struct {
    Tree *tree;
    Inodes *inodes;
    GMutex handles_lock;
    GHashTable *handles; /* Open file or folder -> its GDestroyNotify. */
    LinkReads *link_reads;
    Holds *holds;
    LoadTracker *loads;
    SaveGuard *save_guard;
    bool checks_modes;       /* The kernel was not told to, and may let other users in. */
    bool kernel_retries;     /* It walks a path again after ESTALE. Set by INIT. */
    bool kernel_maps_direct; /* A file opened for direct I/O can be mapped. Set by INIT. */
    RmVirtual *rm_virtual;
    Locks *locks;
    Control *control;
    _Atomic bool is_closing;
    struct fuse_session *session; /* Set before any request. */
    /* Two sets, so that stalled reads and stalled lookups do not hold up each other. */
    Workers *readers, *lookup_workers;
} Server;

/* Takes `control`. */
Server *server_new(Tree *tree, Control *control);
/* Waits for the requests that are being served. */
void server_free(Server *server);

/* The kernel never releases what is open when the mount ends, so server_free() destroys that. */
void server_hold(Server *server, void *handle, GDestroyNotify destroy);
/* Destroys a handle that is held. */
void server_drop(Server *server, void *handle);

typedef struct Request Request;

/* Replies and returns true, or returns false having done nothing that cannot be done again. */
typedef bool (*Handler)(const Request *request, GError **error);

struct Request {
    Handler handler;
    Server *server;
    fuse_req_t req;
    fuse_ino_t ino;
    char *path; /* Owned, or NULL. */
    struct fuse_file_info file;
    size_t size;
    off_t offset;
    void *extra;      /* Owned, or NULL. */
    bool is_last_try; /* An open that the kernel has already repeated after ESTALE. */
};

/*
 * Runs the handler without blocking and, if it would have to wait, once more on one of `workers`.
 * Replies for a handler that fails, and logs why.
 */
void server_serve(const Request *request, Workers *workers);

/* Counts one lookup of `node`, for a reply. */
struct fuse_entry_param server_enter(const Server *server, const char *path, const Node *node);
/* Takes `found`, which is at the request's path. If that is NULL, returns false without a reply. */
bool server_reply_entry(const Request *request, Node *found);
/* See rm_virtual.h. */
bool request_is_rm_virtual(const Request *request);
void server_reply_attributes(fuse_req_t req, fuse_ino_t ino);

/* Each file of handlers adds its own. */
void ops_lookup_register(struct fuse_lowlevel_ops *ops);
void ops_read_register(struct fuse_lowlevel_ops *ops);
void ops_write_register(struct fuse_lowlevel_ops *ops);
void ops_namespace_register(struct fuse_lowlevel_ops *ops);
void ops_locks_register(struct fuse_lowlevel_ops *ops);
void ioctl_register(struct fuse_lowlevel_ops *ops);
