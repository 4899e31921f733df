/* One request, as its handler sees it. A handler runs on a worker, and may wait. */
#pragma once

#include "base/request.h"
#include "control/json.h"
#include "tree/resolve.h"
#include "upload/uploader.h"

typedef struct {
    Tree *tree;
    Uploader *uploader; /* NULL if nothing is uploaded. */
    int64_t mounted;    /* Seconds since 1970. */
    unsigned inodes;    /* How many the kernel held when it was asked. */
    User *user;         /* NULL for the mount's owner and root. */
    bool is_direct;     /* There is no mount: the caller has opened the tree itself. */
    bool tells_content; /* The handler says what is in its path, not only where that leads. */
    json_object *request;
    char *folder; /* Where it was asked: the top, unless only a bind mount is in sight. */
    /* Cancelled when the caller has gone or the mount ends. A long handler must then return. */
    CancelToken *cancel;
    _Atomic uint64_t done, total; /* Bytes, for the caller's progress bar. */
} Call;

/* Returns the result, which is an object. */
typedef json_object *(*CallHandler)(Call *call, GError **error);

/* Runs the handler that the request's "command" names, if the caller may use it. */
json_object *call_dispatch(Call *call, GError **error);

/* The request's "path" as a path of the tree, with no "." or ".." in it. Links are not followed. */
char *call_path(const Call *call, GError **error);
/* Follows that path, as resolve_path() does. The result stays empty if the request is at fault. */
bool call_follow(const Call *call, ResolvedPath *resolved, GError **error);
/* Puts a path of the tree in an answer, as the caller would write it. `path` may be NULL. */
void call_set_path(const Call *call, json_object *object, const char *key, const char *path);
/* "file", "folder" or "link". */
const char *call_kind(const Node *node);

/* The handlers. Each has a row in dispatch.c. */
json_object *handle_explain(Call *call, GError **error);
json_object *handle_hidden(Call *call, GError **error);
json_object *handle_ls(Call *call, GError **error);
json_object *handle_prefetch(Call *call, GError **error);
json_object *handle_prune(Call *call, GError **error);
json_object *handle_refresh(Call *call, GError **error);
json_object *handle_resolve(Call *call, GError **error);
json_object *handle_status(Call *call, GError **error);
json_object *handle_sync(Call *call, GError **error);
json_object *handle_unhide(Call *call, GError **error);
json_object *handle_verify(Call *call, GError **error);
