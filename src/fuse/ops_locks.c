/* The handlers for flock() and POSIX locks. */
#include "base/request.h"
#include "fuse/ops_read.h"

#include <errno.h>
#include <sys/file.h>

/* Waiting in the system call instead would not let a signal to the caller end the wait. */
#define POLL_INTERVAL (10 * G_TIME_SPAN_MILLISECOND)

typedef struct {
    int operation;      /* For flock(), or 0... */
    struct flock range; /* ...for this. */
    bool waits;
} LockRequest;

static int try_lock(Locks *locks, const Locker *locker, LockRequest *wanted)
{
    return wanted->operation ? locks_flock(locks, locker, wanted->operation)
                             : locks_fcntl(locks, locker, F_OFD_SETLK, &wanted->range);
}

static bool serve_lock(const Request *request, GError **error)
{
    Locks *locks = request->server->locks;
    LockRequest *wanted = request->extra;
    Locker locker = locker_of(request->ino, &request->file);
    context_get()->blocked_on = locks;
    for (;; g_usleep(POLL_INTERVAL)) {
        bool may_wait = wanted->waits || locks_may_be_released(locks, &locker);
        int failure = try_lock(locks, &locker, wanted);
        if (failure != EAGAIN || !may_wait || fuse_req_interrupted(request->req)) {
            fuse_reply_err(request->req, failure == EAGAIN && may_wait ? EINTR : failure);
            return true;
        }
        if (!context_may_wait(error))
            return false;
    }
}

static void serve(fuse_req_t req, fuse_ino_t ino, const struct fuse_file_info *file,
                  const LockRequest *wanted)
{
    Server *server = fuse_req_userdata(req);
    server_serve(&(Request){serve_lock, server, req, ino, .file = *file,
                            .extra = g_memdup2(wanted, sizeof *wanted)},
                 server->lookup_workers);
}

static void on_flock(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file, int operation)
{
    serve(req, ino, file, &(LockRequest){operation, .waits = !(operation & LOCK_NB)});
}

static void on_setlk(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file,
                     struct flock *range, int waits)
{
    serve(req, ino, file, &(LockRequest){0, *range, waits});
}

static void on_getlk(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file,
                     struct flock *range)
{
    Locker locker = locker_of(ino, file);
    int failure =
        locks_fcntl(((Server *)fuse_req_userdata(req))->locks, &locker, F_OFD_GETLK, range);
    range->l_pid = MAX(range->l_pid, 0);
    if (failure)
        fuse_reply_err(req, failure);
    else
        fuse_reply_lock(req, range);
}

void ops_locks_register(struct fuse_lowlevel_ops *ops)
{
    ops->flock = on_flock;
    ops->setlk = on_setlk;
    ops->getlk = on_getlk;
}
