/* A loopback server that answers each connection with the next reply of a script. */
#pragma once

#include <glib.h>

/* Ends a reply that then keeps its connection open and silent. */
#define THEN_STALL "\a"

typedef struct Server Server;

/* `replies` ends with NULL and is borrowed. Its last reply is repeated for ever. */
Server *server_start(const char *const *replies);
void server_stop(Server *server);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Server, server_stop)

/* "http://127.0.0.1:PORT" */
const char *server_url(Server *server);
unsigned server_request_count(Server *server);
/* Whether the head or the body of request number `index` contains `text`. */
gboolean server_saw(Server *server, unsigned index, const char *text);
