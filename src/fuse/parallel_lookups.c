#include "fuse/parallel_lookups.h"

#if FUSE_MINOR_VERSION >= 17

void parallel_lookups_prepare(G_GNUC_UNUSED struct fuse_session *session)
{
}

void parallel_lookups_ask(struct fuse_conn_info *connection)
{
    fuse_set_feature_flag(connection, FUSE_CAP_PARALLEL_DIROPS);
}

#else

/* Older libraries accept the wish but leave it out of their reply to INIT, so we add it there. */
#include <linux/fuse.h>
#include <sys/uio.h>
#include <unistd.h>

/* The reply to INIT is the next thing that the init handler's thread writes. */
static _Thread_local bool replies_to_init;

static ssize_t write_reply(int fd, struct iovec *parts, int count, G_GNUC_UNUSED void *data)
{
    if (replies_to_init && count == 2 && parts[1].iov_len >= FUSE_COMPAT_22_INIT_OUT_SIZE)
        ((struct fuse_init_out *)parts[1].iov_base)->flags |= FUSE_PARALLEL_DIROPS;
    replies_to_init = false;
    return writev(fd, parts, count);
}

static ssize_t read_request(int fd, void *buf, size_t len, G_GNUC_UNUSED void *data)
{
    return read(fd, buf, len);
}

void parallel_lookups_prepare(struct fuse_session *session)
{
    static const struct fuse_custom_io io = {.writev = write_reply, .read = read_request};
    fuse_session_custom_io(session, &io, fuse_session_fd(session));
}

void parallel_lookups_ask(struct fuse_conn_info *connection)
{
    replies_to_init = connection->capable & FUSE_CAP_PARALLEL_DIROPS;
}

#endif
