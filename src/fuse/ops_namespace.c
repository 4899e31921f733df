/* The handlers that change names and attributes. */
#include "fuse/ops_namespace.h"

#include "base/log.h"
#include "fuse/alias/aliases.h"
#include "fuse/ops_read.h"

#include <errno.h>
#include <unistd.h>

EditRequest *edit_request_new(fuse_req_t req, const char *other)
{
    const struct fuse_ctx *caller = fuse_req_ctx(req);
    size_t size = strlen(other) + 1;
    EditRequest *edit = g_malloc0(sizeof *edit + size);
    edit->caller = (Owner){caller->uid, caller->gid};
    memcpy(edit->other, other, size);
    return edit;
}

void edit_request_serve(const Request *request, const char *also)
{
    const Server *server = request->server;
    int refusal = aliases_check_change(request, also);
    if (!refusal) {
        server_serve(request, server->lookup_workers);
        return;
    }
    if (refusal == EROFS)
        log_error("%s: cannot be changed through a virtual link; use the checkpoint's own name",
                  request->path);
    fuse_reply_err(request->req, refusal);
    g_free(request->path);
    g_free(request->extra);
}

static void serve_name(Handler handler, fuse_req_t req, fuse_ino_t ino, const char *name,
                       EditRequest *edit, const char *also)
{
    Server *server = fuse_req_userdata(req);
    edit_request_serve(&(Request){handler, server, req, ino, inodes_path(server->inodes, ino, name),
                                  .extra = edit},
                       also);
}

static bool serve_mkdir(const Request *request, GError **error)
{
    const EditRequest *edit = request->extra;
    return server_reply_entry(request, edit_make_folder(request->server->tree, request->path,
                                                        edit->mode, &edit->caller, error));
}

static void on_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
    EditRequest *edit = edit_request_new(req, "");
    edit->mode = mode & 07777;
    serve_name(serve_mkdir, req, parent, name, edit, NULL);
}

static bool serve_symlink(const Request *request, GError **error)
{
    const EditRequest *edit = request->extra;
    return server_reply_entry(request, edit_make_symlink(request->server->tree, request->path,
                                                         edit->other, &edit->caller, error));
}

static void on_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
    serve_name(serve_symlink, req, parent, name, edit_request_new(req, target), NULL);
}

static bool serve_link(const Request *request, GError **error)
{
    const EditRequest *edit = request->extra;
    Node *node = edit_link(request->server->tree, edit->other, request->path, &edit->caller, error);
    /* Each name has an inode of its own, so the kernel cannot count the links by itself. */
    if (node)
        fuse_lowlevel_notify_inval_inode(request->server->session, request->ino, -1, 0);
    return server_reply_entry(request, node);
}

static void on_link(fuse_req_t req, fuse_ino_t ino, fuse_ino_t parent, const char *name)
{
    Server *server = fuse_req_userdata(req);
    g_autofree char *from = inodes_path(server->inodes, ino, NULL);
    edit_request_serve(&(Request){serve_link, server, req, ino,
                                  inodes_path(server->inodes, parent, name),
                                  .extra = edit_request_new(req, from)},
                       NULL);
}

static bool reply_moved(const Request *request, const char *to)
{
    inodes_move(request->server->inodes, request->path, to);
    fuse_reply_err(request->req, 0);
    return true;
}

static bool is_recursive(const Request *request)
{
    return rm_virtual_holds_parent(request->server->rm_virtual, fuse_req_ctx(request->req)->pid,
                                   request->path);
}

static bool serve_unlink(const Request *request, GError **error)
{
    return (request_is_rm_virtual(request) ||
            edit_unlink(request->server->tree, request->path, is_recursive(request), error)) &&
           reply_moved(request, NULL);
}

static void on_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    serve_name(serve_unlink, req, parent, name, NULL, NULL);
}

static bool serve_rmdir(const Request *request, GError **error)
{
    return (request_is_rm_virtual(request) ||
            edit_remove_folder(request->server->tree, request->path, is_recursive(request),
                               error)) &&
           reply_moved(request, NULL);
}

static void on_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    serve_name(serve_rmdir, req, parent, name, NULL, NULL);
}

static bool serve_rename(const Request *request, GError **error)
{
    const EditRequest *edit = request->extra;
    return edit_rename(request->server->tree, request->path, edit->other, edit->flags,
                       &edit->caller, error) &&
           reply_moved(request, edit->other);
}

static void on_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
                      const char *new_name, unsigned flags)
{
    g_autofree char *to =
        inodes_path(((Server *)fuse_req_userdata(req))->inodes, new_parent, new_name);
    EditRequest *edit = edit_request_new(req, to);
    edit->flags = flags;
    serve_name(serve_rename, req, parent, name, edit, to);
}

static void reply_set(fuse_req_t req, fuse_ino_t ino, int failure)
{
    if (failure)
        fuse_reply_err(req, failure);
    else
        server_reply_attributes(req, ino);
}

static bool serve_setattr(const Request *request, GError **error)
{
    const EditRequest *edit = request->extra;
    const Server *server = request->server;
    g_autoptr(Node) node =
        edit_set(server->tree, request->path, &edit->attributes, &edit->caller, error);
    if (node)
        reply_set(request->req, request->ino,
                  node->target || inodes_adopt(server->inodes, request->ino, node) ? 0 : ESTALE);
    return node != NULL;
}

static struct timespec time_to_set(struct timespec time, bool is_set, bool is_now)
{
    if (is_now || !is_set)
        time.tv_nsec = is_now ? UTIME_NOW : UTIME_OMIT;
    return time;
}

static void on_setattr(fuse_req_t req, fuse_ino_t ino, struct stat *wanted, int set,
                       struct fuse_file_info *file)
{
    const Attributes attributes = {.has_mode = set & FUSE_SET_ATTR_MODE,
                                   .has_size = set & FUSE_SET_ATTR_SIZE,
                                   .mode = wanted->st_mode,
                                   .size = wanted->st_size,
                                   .owner = {set & FUSE_SET_ATTR_UID ? wanted->st_uid : (uid_t)-1,
                                             set & FUSE_SET_ATTR_GID ? wanted->st_gid : (gid_t)-1},
                                   .times = {time_to_set(wanted->st_atim, set & FUSE_SET_ATTR_ATIME,
                                                         set & FUSE_SET_ATTR_ATIME_NOW),
                                             time_to_set(wanted->st_mtim, set & FUSE_SET_ATTR_MTIME,
                                                         set & FUSE_SET_ATTR_MTIME_NOW)}};
    if (file && attributes.has_size && open_file_of(file)->lease) {
        reply_set(req, ino, edit_set_open(open_file_of(file)->fd, &attributes));
        return;
    }
    const Server *server = fuse_req_userdata(req);
    int fd = inodes_dup_unlinked(server->inodes, ino);
    if (fd >= 0) {
        reply_set(req, ino, edit_set_open(fd, &attributes));
        close(fd);
        return;
    }
    EditRequest *edit = edit_request_new(req, "");
    edit->attributes = attributes;
    /* It may be fchmod() or the like, which would hand the guard's ESTALE to the program. */
    if (!attributes.has_size && inodes_may_be_open(server->inodes, ino))
        link_reads_forget(server->link_reads, fuse_req_ctx(req)->pid);
    serve_name(serve_setattr, req, ino, NULL, edit, NULL);
}

static void on_fsyncdir(fuse_req_t req, fuse_ino_t ino, G_GNUC_UNUSED int only_data,
                        G_GNUC_UNUSED struct fuse_file_info *file)
{
    const Server *server = fuse_req_userdata(req);
    g_autofree char *path = inodes_path(server->inodes, ino, NULL);
    fuse_reply_err(req, edit_sync_folder(server->tree, path));
}

void ops_namespace_register(struct fuse_lowlevel_ops *ops)
{
    ops->mkdir = on_mkdir;
    ops->symlink = on_symlink;
    ops->link = on_link;
    ops->unlink = on_unlink;
    ops->rmdir = on_rmdir;
    ops->rename = on_rename;
    ops->setattr = on_setattr;
    ops->fsyncdir = on_fsyncdir;
}
