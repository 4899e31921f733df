/* Requests for the file at one web address, and what their replies say of its version. */
#pragma once

#include "http/http.h"

/* Any thread may use one. */
typedef struct {
    char *name;      /* The address without its user, password and query. */
    char *id;        /* The name and a digest of those. */
    char *file_name; /* Decoded. */
    double timeout;
    /* Private. */
    char *url, *origin, *authorization;
    GMutex lock;
    char *shortcut; /* Guarded by the lock: where the redirects last led, or NULL. */
} Resource;

/* Asks no server. Fails with USAGE. */
Resource *resource_new(const char *address, double timeout, GError **error);
Resource *resource_ref(Resource *resource);
void resource_unref(Resource *resource);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Resource, resource_unref)

/* What a reply says of the whole file. */
typedef struct {
    uint64_t size;
    int64_t mtime; /* Nanoseconds, or 0. */
    /* A digest of what would change with the bytes; empty if the reply has nothing of the kind. */
    char validator[65];
    bool by_time;   /* It comes from Last-Modified, which a copy of other bytes may keep. */
    bool too_fresh; /* The file could yet change and keep that validator. */
    bool ranged;    /* The reply is a part, as was asked. */
} RemoteFileInfo;

typedef struct {
    uint64_t len, offset; /* A length of 0 asks for the whole file. */
    bool shortcut;        /* Start from where the redirects last led. */
    /* As in HttpStream. */
    bool (*accept)(void *data, const HttpReply *reply, const RemoteFileInfo *info, GError **error);
    bool (*write)(void *data, const void *bytes, size_t len);
    void *data;
} Get;

/*
 * One GET with its redirects, as a step of retry_run(). A file that is not there is STALE. A range
 * beyond the end is accepted, with no body.
 */
bool resource_get(Resource *resource, const Get *get, Attempt *attempt, GError **error);

/* Fails unless a reply described by `now` is of the version that was `listed`. */
bool remote_file_info_check(const RemoteFileInfo *listed, const RemoteFileInfo *now,
                            GError **error);
