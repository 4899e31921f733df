#include "fuse/server.h"

#include "base/context.h"
#include "base/log.h"

/* Each reader holds a buffer of up to 1 MiB. */
#define READERS 48
#define FINDERS 128

static void reply_failure(const Request *request, const GError *failure)
{
    if (!error_is(failure, CKPT_ERROR_ABSENT) && !context_is_stopping())
        log_error("%s", failure->message);
    fuse_reply_err(request->req, error_to_errno(failure));
}

static void serve_patiently(void *task, G_GNUC_UNUSED void *unused)
{
    g_autofree Request *request = task;
    g_autoptr(GError) failure = NULL;
    if (!request->handler(request, &failure))
        reply_failure(request, failure);
    g_free(request->path);
}

void server_serve(const Request *request, GThreadPool *pool)
{
    g_autoptr(GError) failure = NULL;
    context_get()->hurried = true;
    bool served = request->handler(request, &failure);
    context_get()->hurried = false;
    if (error_is(failure, CKPT_ERROR_WOULD_BLOCK)) {
        g_thread_pool_push(pool, g_memdup2(request, sizeof *request), NULL);
        return;
    }
    if (!served)
        reply_failure(request, failure);
    g_free(request->path);
}

Server *server_new(Tree *tree, Control *control)
{
    Server *server = g_new(Server, 1);
    *server = (Server){.tree = tree,
                       .inodes = inodes_new(),
                       .control = control,
                       .readers = g_thread_pool_new(serve_patiently, NULL, READERS, FALSE, NULL),
                       .finders = g_thread_pool_new(serve_patiently, NULL, FINDERS, FALSE, NULL)};
    /* Without idle threads, every burst of waiting reads would start its own. */
    g_thread_pool_set_max_unused_threads(READERS);
    return server;
}

void server_free(Server *server)
{
    g_thread_pool_free(server->readers, FALSE, TRUE);
    g_thread_pool_free(server->finders, FALSE, TRUE);
    control_free(server->control);
    inodes_free(server->inodes);
    g_free(server);
}
