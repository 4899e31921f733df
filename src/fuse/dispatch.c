#include "fuse/dispatch.h"

#include "base/log.h"
#include "base/request.h"
#include "fuse/signals.h"

#include <errno.h>
#include <signal.h>

/* Each reader holds a buffer of up to 1 MiB. */
#define READERS 48
#define LOOKUP_WORKERS 128
/* A program that handles Ctrl-C to shut down in order does not expect a healthy call to fail. */
#define LONG_WAIT (2 * G_TIME_SPAN_SECOND)

typedef struct {
    Requester base;
    Request request;
} Waiting;

static void reply_failure(const Request *request, const GError *failure)
{
    int number = error_to_errno(failure);
    bool is_ordinary = number == ENOENT || number == EEXIST || number == ENOTEMPTY;
    if (!is_ordinary && !context_is_stopping())
        log_error("%s", failure->message);
    fuse_reply_err(request->req, number);
}

/*
 * A fatal signal of any kind shows as SIGKILL. The kernel reports no signal for an O_DIRECT read,
 * and only a request by path is never a page fault.
 */
static bool is_cancelled(const Requester *requester)
{
    const Request *request = &((const Waiting *)requester)->request;
    if (request->server->is_closing)
        return true;
    bool is_long = g_get_monotonic_time() - requester->since > LONG_WAIT;
    if (!is_long && !fuse_req_interrupted(request->req))
        return false;
    pid_t thread = fuse_req_ctx(request->req)->pid;
    return signal_is_pending(thread, SIGKILL) ||
           (is_long && request->path && signal_is_pending(thread, SIGINT));
}

static void serve_blocking(void *task, G_GNUC_UNUSED void *unused)
{
    g_autofree Waiting *waiting = task;
    const Request *request = &waiting->request;
    g_autoptr(GError) failure = NULL;
    context_get()->requester = &waiting->base;
    context_get()->pid = fuse_req_ctx(request->req)->pid;
    bool served = request->handler(request, &failure);
    *context_get() = (Context){0};
    if (error_is(failure, CKPT_ERROR_WOULD_BLOCK))
        fuse_reply_err(request->req, request->server->is_closing ? EIO : EINTR);
    else if (!served)
        reply_failure(request, failure);
    g_free(request->path);
    g_free(request->extra);
}

void server_serve(const Request *request, Workers *workers)
{
    g_autoptr(GError) failure = NULL;
    gint64 since = g_get_monotonic_time();
    Context *context = context_get();
    *context = (Context){.nonblocking = true, .pid = fuse_req_ctx(request->req)->pid};
    bool served = request->handler(request, &failure);
    context->nonblocking = false;
    if (error_is(failure, CKPT_ERROR_WOULD_BLOCK)) {
        Waiting waiting = {{since, is_cancelled}, *request};
        workers_add(workers, context->blocked_on, g_memdup2(&waiting, sizeof waiting));
        return;
    }
    if (!served)
        reply_failure(request, failure);
    g_free(request->path);
    g_free(request->extra);
}

void server_hold(Server *server, void *handle, GDestroyNotify destroy)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&server->handles_lock);
    g_hash_table_insert(server->handles, handle, (void *)destroy);
}

static void destroy_handle(void *handle, void *destroy, G_GNUC_UNUSED void *unused)
{
    ((GDestroyNotify)destroy)(handle);
}

void server_drop(Server *server, void *handle)
{
    void *destroy = NULL;
    g_mutex_lock(&server->handles_lock);
    g_hash_table_steal_extended(server->handles, handle, NULL, &destroy);
    g_mutex_unlock(&server->handles_lock);
    destroy_handle(handle, destroy, NULL);
}

Server *server_new(Tree *tree, Control *control)
{
    Server *server = g_new(Server, 1);
    *server = (Server){.tree = tree,
                       .inodes = inodes_new(tree_local_layer(tree)),
                       .handles = g_hash_table_new(NULL, NULL),
                       .link_reads = link_reads_new(),
                       .holds = holds_new(tree_refresh(tree)),
                       .loads = load_tracker_new(tree),
                       .save_guard = save_guard_new(),
                       .rm_virtual = rm_virtual_new(),
                       .locks = locks_new(),
                       .control = control,
                       .readers = workers_new(serve_blocking, READERS),
                       .lookup_workers = workers_new(serve_blocking, LOOKUP_WORKERS)};
    g_mutex_init(&server->handles_lock);
    /* Without idle threads, every burst of waiting reads would start its own. */
    g_thread_pool_set_max_unused_threads(READERS);
    return server;
}

void server_free(Server *server)
{
    server->is_closing = true;
    workers_free(server->readers);
    workers_free(server->lookup_workers);
    g_hash_table_foreach(server->handles, destroy_handle, NULL);
    g_hash_table_unref(server->handles);
    g_mutex_clear(&server->handles_lock);
    control_free(server->control);
    locks_free(server->locks);
    rm_virtual_free(server->rm_virtual);
    holds_free(server->holds);
    load_tracker_free(server->loads);
    save_guard_free(server->save_guard);
    link_reads_free(server->link_reads);
    inodes_free(server->inodes);
    g_free(server);
}
