/* How the handlers that change the tree serve a request. */
#pragma once

#include "fuse/dispatch.h"
#include "write/edit.h"

/* The request's `extra`. */
typedef struct {
    Owner caller;
    mode_t mode;
    unsigned flags;
    Attributes attributes;
    char other[]; /* A second path, or a symbolic link's target. */
} EditRequest;

EditRequest *edit_request_new(fuse_req_t req, const char *other);

/* As server_serve(), but refuses what came through a virtual link. `also` is changed too, or NULL.
 */
void edit_request_serve(const Request *request, const char *also);
