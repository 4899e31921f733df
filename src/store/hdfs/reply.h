/* What the replies of a namenode, a datanode or a gateway mean. */
#pragma once

#include "base/dir.h"
#include "base/json.h"
#include "http/http.h"

/*
 * Fails unless the reply is 2xx: with STALE if the path does not exist, DENIED, USAGE if the
 * request was not understood, or else IO. `secret`, which may be NULL, is kept out of the message.
 */
bool webhdfs_check(const HttpReply *reply, const char *secret, GError **error);
/* Whether the server asks for Kerberos, or refuses the token. */
bool webhdfs_wants_login(const HttpReply *reply);
/* Whether it is a lasting refusal from something that does not speak WebHDFS. */
bool webhdfs_is_foreign(const HttpReply *reply);

/* The body. Fails with IO, since a broken reply says nothing about the store. */
json_object *webhdfs_json(const HttpReply *reply, GError **error);
/* Fails with IO, for JSON that lacks what it should have. */
bool webhdfs_malformed(GError **error);

typedef struct {
    Entry entry;    /* Its strings are borrowed from the JSON and from `version`. */
    uint64_t inode; /* 0 if the server does not say. */
    char version[64];
} FileStatus;

/* `object` may be NULL. */
bool webhdfs_parse_status(json_object *object, FileStatus *status, GError **error);
/*
 * Adds a page's names that begin with `start`; a page that is added twice does no harm.
 * Sets *last, which is borrowed, to the name to go on from, or to NULL at the end.
 */
bool webhdfs_parse_listing(json_object *answer, const char *start, Listing *listing,
                           const char **last, GError **error);
/* The inode in an entry's version. */
uint64_t webhdfs_inode(const Entry *entry);
