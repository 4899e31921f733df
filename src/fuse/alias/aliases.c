#include "fuse/alias/aliases.h"

#include "base/path.h"

#include <errno.h>

static AliasUse describe_use(fuse_req_t req, const char *link, const char *current,
                             const char *name)
{
    const struct fuse_ctx *caller = fuse_req_ctx(req);
    return (AliasUse){
        process_of(caller->pid, caller->uid), caller->pid, process_clock(), link, current, name};
}

static char *find_held_target(const Server *server, const AliasUse *use, GError **error)
{
    g_autofree char *held = holds_peek(server->holds, use);
    g_autoptr(GError) failure = NULL;
    if (!g_str_equal(held, use->current))
        node_free(tree_lookup_lenient(server->tree, held, &failure));
    if (error_is(failure, CKPT_ERROR_WOULD_BLOCK)) {
        error_propagate(error, &failure);
        return NULL;
    }
    if (error_is(failure, CKPT_ERROR_ABSENT))
        holds_note_removal(server->holds, use->link, held);
    return (use->name ? holds_enter : holds_peek)(server->holds, use);
}

bool aliases_serve_readlink(const Request *request, GError **error)
{
    const Server *server = request->server;
    const char *link = request->path;
    pid_t thread = fuse_req_ctx(request->req)->pid;
    g_autofree char *folder = path_parent(link), *current = path_join(folder, request->extra);
    g_autofree char *opening = link_reads_opening(server->link_reads, thread, link), *held = NULL;
    if (opening || holds_cover(server->holds, link)) {
        AliasUse use = describe_use(request->req, link, current, opening);
        if (!(held = find_held_target(server, &use, error)))
            return false;
    }
    const char *target = held ? held : current;
    link_reads_note(server->link_reads, thread, link, target, current);
    fuse_reply_readlink(request->req, path_within(target, folder));
    return true;
}

bool aliases_check_open(Request *request)
{
    const Server *server = request->server;
    pid_t thread = fuse_req_ctx(request->req)->pid;
    g_autoptr(LinkRead) read = link_reads_take(server->link_reads, thread);
    const char *name = read ? path_within(request->path, read->target) : NULL;
    /* Threads that our PID namespace cannot see are all 0. */
    if (!name || thread == 0 || !server->kernel_retries)
        return true;
    AliasUse use = describe_use(request->req, read->link, read->current, name);
    request->is_last_try = read->is_open;
    if (read->is_open && !read->is_confirmed) {
        holds_release(server->holds, &use);
    } else if (read->is_open || holds_continue(server->holds, &use, read->target)) {
        request->extra = g_strdup(read->link);
    } else {
        link_reads_retry(server->link_reads, thread, g_steal_pointer(&read), name, true);
        return false;
    }
    return true;
}

Hold *aliases_open_file(const Request *request)
{
    AliasUse use = describe_use(request->req, request->extra, "", NULL);
    return holds_open_file(request->server->holds, &use);
}

int aliases_check_change(const Request *request, const char *also)
{
    const Server *server = request->server;
    pid_t thread = fuse_req_ctx(request->req)->pid;
    g_autoptr(LinkRead) read = link_reads_take(server->link_reads, thread);
    const char *name = read ? path_within(request->path, read->target) : NULL;
    if (read && also && !name)
        name = path_within(also, read->target);
    if (name && (read->is_open || g_strcmp0(name, read->retried) != 0)) {
        link_reads_retry(server->link_reads, thread, g_steal_pointer(&read), name, false);
        return ESTALE;
    }
    if (name && read->is_confirmed)
        return EROFS;
    holds_note_save(server->holds, thread);
    return 0;
}
