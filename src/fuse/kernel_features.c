#include "fuse/kernel_features.h"

#if FUSE_MINOR_VERSION >= 17

void kernel_features_prepare(G_GNUC_UNUSED struct fuse_session *session)
{
}

bool kernel_features_ask(struct fuse_conn_info *connection)
{
    fuse_set_feature_flag(connection, FUSE_CAP_PARALLEL_DIROPS);
    return fuse_set_feature_flag(connection, FUSE_CAP_DIRECT_IO_ALLOW_MMAP);
}

#else

/* We read the kernel's offer in INIT ourselves, and add to the library's reply. */
#include <linux/fuse.h>
#include <sys/uio.h>
#include <unistd.h>

/* FUSE_DIRECT_IO_ALLOW_MMAP in the second word of flags, which older headers lack. */
#define DIRECT_IO_ALLOW_MMAP (1U << 4)

typedef struct {
    struct fuse_in_header header;
    struct fuse_init_in body;
} InitRequest;

/* One thread reads INIT and runs the handler, and its reply is the next thing that it writes. */
static _Thread_local uint32_t flags, flags2;

static ssize_t read_request(int fd, void *buf, size_t len, G_GNUC_UNUSED void *data)
{
    ssize_t count = read(fd, buf, len);
    const InitRequest *init = buf;
    if (count >= (ssize_t)sizeof *init && init->header.opcode == FUSE_INIT &&
        init->body.flags & FUSE_INIT_EXT)
        flags2 = init->body.flags2 & DIRECT_IO_ALLOW_MMAP;
    return count;
}

static ssize_t write_reply(int fd, struct iovec *parts, int count, G_GNUC_UNUSED void *data)
{
    if (flags && count == 2 && parts[1].iov_len >= FUSE_COMPAT_22_INIT_OUT_SIZE) {
        struct fuse_init_out *reply = parts[1].iov_base;
        reply->flags |= flags;
        reply->flags2 |= flags2;
    }
    flags = 0;
    return writev(fd, parts, count);
}

void kernel_features_prepare(struct fuse_session *session)
{
    static const struct fuse_custom_io io = {.writev = write_reply, .read = read_request};
    fuse_session_custom_io(session, &io, fuse_session_fd(session));
}

bool kernel_features_ask(struct fuse_conn_info *connection)
{
    flags = (connection->capable & FUSE_CAP_PARALLEL_DIROPS ? FUSE_PARALLEL_DIROPS : 0) |
            (flags2 ? FUSE_INIT_EXT : 0);
    return flags2 != 0;
}

#endif
