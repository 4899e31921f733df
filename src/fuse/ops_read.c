/* The handlers that open files for reading, and read and close any. */
#include "fuse/ops_read.h"

#include "base/log.h"
#include "base/text.h"
#include "format/file_format.h"
#include "fuse/alias/aliases.h"
#include "fuse/permissions.h"

#include <errno.h>
#include <unistd.h>

#define LEAST_DIRECT_FILE ((uint64_t)32 << 20)
/* For a smaller file, writing the cache out at once costs a load more than the memory saves. */
#define LEAST_DROPPED_FILE ((uint64_t)1 << 30)

static void open_file_free(void *data)
{
    OpenFile *open = data;
    if (open->blob) {
        readahead_free(open->readahead);
        blob_unref(open->blob);
    }
    hold_close_file(open->hold, process_clock());
    g_free(open);
}

static void close_file(Server *server, fuse_ino_t ino, OpenFile *open)
{
    server_drop(server, open);
    inodes_close(server->inodes, ino);
}

static bool is_of_same_save(const Request *request, const Node *node)
{
    const struct fuse_ctx *caller = fuse_req_ctx(request->req);
    if (save_guard_admits(request->server->save_guard, process_of(caller->pid, caller->uid).id,
                          node, g_get_monotonic_time()))
        return true;
    log_warning("%s: its checkpoint was replaced while process %d was loading it; load it again",
                request->path, caller->pid);
    return false;
}

/*
 * torch.load reads each byte once, in long calls. Passing them through the kernel's cache would
 * copy them again and fill as much memory again. A file that is opened a second time, as by several
 * ranks, is worth that; so is a view, whose parts the kernel's readahead has computed in parallel.
 */
static bool is_read_once(const Node *node)
{
    return node->blob && !node->is_virtual && node->size >= LEAST_DIRECT_FILE &&
           (file_format_of(node->name) == &file_formats[FORMAT_TORCH] ||
            text_has_suffix(node->name, ".distcp"));
}

static bool serve_open(const Request *request, GError **error)
{
    Server *server = request->server;
    g_autoptr(GError) failure = NULL;
    if (!permissions_check(request, R_OK, error))
        return false;
    g_autoptr(Node) node = tree_lookup_content(server->tree, request->path, &failure);
    if (!node && !error_is(failure, CKPT_ERROR_ABSENT))
        return error_propagate(error, &failure);
    if (node && node->save.time && !is_of_same_save(request, node)) {
        fuse_reply_err(request->req, ESTALE);
        return true;
    }
    if (node && request->is_last_try)
        inodes_follow_change(server->inodes, request->ino, node);
    InodeOpen opened;
    /* On ESTALE the kernel looks the name up again, and opens what is there now. */
    int refusal = node ? inodes_open(server->inodes, request->ino, node, &opened) : ESTALE;
    if (refusal) {
        fuse_reply_err(request->req, refusal);
        return true;
    }

    OpenFile *open = g_new0(OpenFile, 1);
    open->fd = opened.fd;
    open->hold = request->extra ? aliases_open_file(request) : NULL;
    if (node->blob) {
        open->blob = blob_ref(node->blob);
        open->readahead = readahead_new(node, tree_cache(server->tree));
        readahead_track(open->readahead, server->loads, request->path);
    }
    server_hold(server, open, open_file_free);
    struct fuse_file_info file = request->file;
    file.fh = GPOINTER_TO_SIZE(open);
    file.keep_cache = opened.is_unchanged;
    file.direct_io = opened.is_first && server->kernel_maps_direct && is_read_once(node);
    open->drops_behind = !file.direct_io && !node->is_virtual && node->size >= LEAST_DROPPED_FILE;
    file.noflush = !tree_local_layer(server->tree); /* A flush ends POSIX locks. */
    if (fuse_reply_open(request->req, &file) != 0)
        close_file(server, request->ino, open);
    return true;
}

static void on_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file)
{
    if ((file->flags & O_ACCMODE) != O_RDONLY || file->flags & O_TRUNC) {
        ops_write_open(req, ino, file);
        return;
    }
    Server *server = fuse_req_userdata(req);
    Request request = {serve_open,   server, req, ino, inodes_path(server->inodes, ino, NULL),
                       .file = *file};
    if (!aliases_check_open(&request)) {
        fuse_reply_err(req, ESTALE);
        g_free(request.path);
        return;
    }
    server_serve(&request, server->lookup_workers);
}

static void on_release(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file)
{
    OpenFile *open = open_file_of(file);
    locks_release(((Server *)fuse_req_userdata(req))->locks, file->fh);
    (open->lease ? ops_write_close : close_file)(fuse_req_userdata(req), ino, open);
    fuse_reply_err(req, 0);
}

/* Kept for the thread's life: a fresh megabyte for each read would cost its page faults. */
static void *thread_buffer(size_t size)
{
    static GPrivate buffer = G_PRIVATE_INIT(g_aligned_free);
    static _Thread_local size_t capacity;
    if (size > capacity) {
        capacity = size;
        g_private_replace(&buffer, g_aligned_alloc(1, size, 4096));
    }
    return g_private_get(&buffer);
}

/* A short reply would be taken for the end of the file: it is all of the range, or an error. */
static bool serve_read(const Request *request, GError **error)
{
    void *buf = thread_buffer(request->size);
    const OpenFile *open = open_file_of(&request->file);
    context_get()->drops_behind = open->drops_behind;
    bool ok = blob_read(open->blob, buf, request->size, (uint64_t)request->offset, error);
    context_get()->drops_behind = false;
    if (ok)
        fuse_reply_buf(request->req, buf, request->size);
    return ok;
}

static void read_local(fuse_req_t req, int fd, size_t size, off_t offset)
{
    char *buf = thread_buffer(size);
    size_t done = 0;
    while (done < size) {
        ssize_t count = pread(fd, buf + done, size - done, offset + (off_t)done);
        if (count == 0)
            break;
        if (count < 0 && errno != EINTR) {
            fuse_reply_err(req, errno);
            return;
        }
        done += (size_t)MAX(count, 0);
    }
    fuse_reply_buf(req, buf, done);
}

static void on_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    const OpenFile *open = open_file_of(file);
    hold_note_read(open->hold, process_clock());
    if (!open->blob) {
        read_local(req, open->fd, size, offset);
        return;
    }
    uint64_t start = MIN((uint64_t)offset, open->blob->size);
    size = MIN(size, open->blob->size - start);
    readahead_note(open->readahead, size, start);
    Server *server = fuse_req_userdata(req);
    Request request = {
        serve_read, server, req, ino, .file = *file, .size = size, .offset = (off_t)start};
    server_serve(&request, server->readers);
}

void ops_read_register(struct fuse_lowlevel_ops *ops)
{
    ops->open = on_open;
    ops->read = on_read;
    ops->release = on_release;
}
