/* Requests to one HDFS cluster: which namenode is active, who is asking, and what errors mean. */
#pragma once

#include "base/json.h"
#include "http/http.h"
#include "store/hdfs/address.h"

/* Any thread may use one. */
typedef struct {
    Namenodes *namenodes;
    double timeout;
    _Atomic bool answered;          /* It has spoken WebHDFS, so its address is right. */
    _Atomic bool lacks_batches;     /* It does not know LISTSTATUS_BATCH. */
    _Atomic bool lacks_inode_paths; /* It does not resolve /.reserved/.inodes. */
    /* Private. */
    _Atomic unsigned active;
    _Atomic unsigned confirmed;  /* The last one that said that it is active, */
    _Atomic gint64 active_until; /* and until when that is believed. */
    char *user, *token_file;
    GMutex lock; /* Guards the fields below. Never held during a request. */
    char *token;
    char *filed_token; /* The last one that was found in the file. */
    bool kerberos;     /* SPNEGO has worked. */
} Cluster;

/* Takes `namenodes`. `user` is NULL for the one that the environment names. Asks no server. */
Cluster *cluster_new(Namenodes *namenodes, const char *user, double timeout, GError **error);
Cluster *cluster_ref(Cluster *cluster);
void cluster_unref(Cluster *cluster);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Cluster, cluster_unref)

typedef struct {
    const char *method;
    const char *path;         /* Absolute, and not yet encoded. */
    const char *query;        /* "op=...", encoded already. */
    const HttpStream *stream; /* May be NULL. */
    char **datanode;          /* Gets the address in a redirect. NULL if none is expected. */
} NamenodeRequest;

/*
 * One try at the namenode thought to be active, as a step of retry_run(); after an IO error the
 * next try goes to the next one. Returns a 2xx reply or a redirect. A path that does not exist is
 * STALE, and a request that the server does not understand is USAGE.
 */
HttpReply *cluster_send(Cluster *cluster, const NamenodeRequest *request, Attempt *attempt,
                        GError **error);
/* The same for a request that is answered in JSON. */
json_object *cluster_ask(Cluster *cluster, const NamenodeRequest *request, Attempt *attempt,
                         GError **error);
/* The same for a page outside WebHDFS. Any lasting status is a reply. */
HttpReply *cluster_get_page(Cluster *cluster, const char *target, Attempt *attempt, GError **error);

/* One try at the address that a namenode has redirected to. */
bool datanode_send(Cluster *cluster, const HttpRequest *request, Attempt *attempt, GError **error);
/* What to add to a query so that the namenode names another datanode than that at `url`. */
char *datanode_exclusion(const char *url);
