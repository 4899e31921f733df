/* Carries the subcommands' requests: see control/protocol.h. */
#include "fuse/permissions.h"

#include <errno.h>

static void reply(fuse_req_t req, int failure, const void *bytes, size_t len)
{
    if (failure)
        fuse_reply_err(req, failure);
    else
        fuse_reply_ioctl(req, 0, bytes, len);
}

static void on_ioctl(fuse_req_t req, fuse_ino_t ino, unsigned number, G_GNUC_UNUSED void *address,
                     struct fuse_file_info *file, unsigned flags, const void *in, size_t in_len,
                     size_t out_len)
{
    const Server *server = fuse_req_userdata(req);
    bool is_folder = flags & FUSE_IOCTL_DIR;
    WirePacket packet = {0};
    if (is_folder && number == WIRE_HELLO && out_len == sizeof(WireHello)) {
        reply(req, 0, &(WireHello){WIRE_MAGIC, WIRE_VERSION}, out_len);
    } else if (is_folder && number == WIRE_SEND && in_len == sizeof packet) {
        g_autofree char *folder = inodes_path(server->inodes, ino, NULL);
        Caller caller = {file->fh, folder, permissions_user(req), inodes_count(server->inodes),
                         false};
        memcpy(&packet, in, in_len);
        reply(req, control_send(server->control, &caller, &packet), NULL, 0);
        g_free(caller.user);
    } else if (is_folder && number == WIRE_RECEIVE && out_len == sizeof packet) {
        int failure = control_receive(server->control, file->fh, &packet);
        reply(req, failure, &packet, offsetof(WirePacket, bytes) + packet.len);
    } else {
        fuse_reply_err(req, ENOTTY);
    }
}

void ioctl_register(struct fuse_lowlevel_ops *ops)
{
    ops->ioctl = on_ioctl;
}
