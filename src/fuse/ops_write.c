/* The handlers for files that are open for writing. */
#include "fuse/ops_namespace.h"
#include "fuse/ops_read.h"

#include <errno.h>
#include <unistd.h>

void ops_write_close(Server *server, fuse_ino_t ino, OpenFile *open)
{
    inodes_remove_writer(server->inodes, ino, open->fd);
    edit_close(server->tree, &(WriteHandle){open->fd, open->lease});
    g_free(open);
}

static struct fuse_file_info describe(const Request *request, fuse_ino_t ino,
                                      const WriteHandle *handle)
{
    OpenFile *open = g_new(OpenFile, 1);
    *open = (OpenFile){.fd = handle->fd, .lease = handle->writer};
    inodes_add_writer(request->server->inodes, ino, handle->fd);
    struct fuse_file_info file = request->file;
    file.fh = GPOINTER_TO_SIZE(open);
    /* What cannot be read or mapped need not be kept in the kernel twice. */
    file.direct_io = (file.flags & O_ACCMODE) == O_WRONLY;
    return file;
}

static Node *open_for_writing(const Request *request, int flags, WriteHandle *handle,
                              GError **error)
{
    const EditRequest *edit = request->extra;
    return edit_open(request->server->tree, request->path, flags, edit->mode, &edit->caller, handle,
                     error);
}

static bool serve_open(const Request *request, GError **error)
{
    Server *server = request->server;
    WriteHandle handle;
    g_autoptr(Node) node =
        open_for_writing(request, request->file.flags & ~O_CREAT, &handle, error);
    if (!node)
        return false;
    if (!inodes_adopt(server->inodes, request->ino, node)) {
        edit_close(server->tree, &handle);
        fuse_reply_err(request->req, ESTALE);
        return true;
    }
    struct fuse_file_info file = describe(request, request->ino, &handle);
    if (fuse_reply_open(request->req, &file) != 0)
        ops_write_close(server, request->ino, open_file_of(&file));
    return true;
}

void ops_write_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file)
{
    Server *server = fuse_req_userdata(req);
    edit_request_serve(&(Request){serve_open, server, req, ino,
                                  inodes_path(server->inodes, ino, NULL), *file,
                                  .extra = edit_request_new(req, "")},
                       NULL);
}

static bool serve_create(const Request *request, GError **error)
{
    Server *server = request->server;
    WriteHandle handle;
    g_autoptr(Node) node = open_for_writing(request, request->file.flags | O_CREAT, &handle, error);
    if (!node)
        return false;
    struct fuse_entry_param entry = server_enter(server, request->path, node);
    struct fuse_file_info file = describe(request, entry.ino, &handle);
    if (fuse_reply_create(request->req, &entry, &file) != 0) {
        ops_write_close(server, entry.ino, open_file_of(&file));
        inodes_forget(server->inodes, entry.ino, 1);
    }
    return true;
}

static void on_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
                      struct fuse_file_info *file)
{
    Server *server = fuse_req_userdata(req);
    EditRequest *edit = edit_request_new(req, "");
    edit->mode = mode;
    edit_request_serve(&(Request){serve_create, server, req, parent,
                                  inodes_path(server->inodes, parent, name), *file, .extra = edit},
                       NULL);
}

static void on_write(fuse_req_t req, G_GNUC_UNUSED fuse_ino_t ino, struct fuse_bufvec *bytes,
                     off_t offset, struct fuse_file_info *file)
{
    struct fuse_bufvec place = FUSE_BUFVEC_INIT(fuse_buf_size(bytes));
    place.buf[0].flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK | FUSE_BUF_FD_RETRY;
    place.buf[0].fd = open_file_of(file)->fd;
    place.buf[0].pos = offset;
    ssize_t count = fuse_buf_copy(&place, bytes, 0);
    if (count < 0)
        fuse_reply_err(req, (int)-count);
    else
        fuse_reply_write(req, (size_t)count);
}

/* Closing a copy of the descriptor shows what a network disk has kept back. */
static void on_flush(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file)
{
    Locker locker = locker_of(ino, file);
    locks_flush(((Server *)fuse_req_userdata(req))->locks, &locker);
    const OpenFile *open = open_file_of(file);
    int copy = open->lease ? fcntl(open->fd, F_DUPFD_CLOEXEC, 0) : -1;
    int failure = copy >= 0 && close(copy) != 0 ? errno : 0;
    if (open->lease)
        edit_flush(((Server *)fuse_req_userdata(req))->tree, &(WriteHandle){open->fd, open->lease});
    fuse_reply_err(req, failure);
}

static void on_fsync(fuse_req_t req, G_GNUC_UNUSED fuse_ino_t ino, int only_data,
                     struct fuse_file_info *file)
{
    int fd = open_file_of(file)->fd;
    fuse_reply_err(req, fd < 0 || (only_data ? fdatasync : fsync)(fd) == 0 ? 0 : errno);
}

static void on_fallocate(fuse_req_t req, G_GNUC_UNUSED fuse_ino_t ino, int mode, off_t offset,
                         off_t len, struct fuse_file_info *file)
{
    fuse_reply_err(req, fallocate(open_file_of(file)->fd, mode, offset, len) == 0 ? 0 : errno);
}

void ops_write_register(struct fuse_lowlevel_ops *ops)
{
    ops->create = on_create;
    ops->write_buf = on_write;
    ops->flush = on_flush;
    ops->fsync = on_fsync;
    ops->fallocate = on_fallocate;
}
