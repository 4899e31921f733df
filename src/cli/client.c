#include "cli/client.h"

#include "cli/place.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Kernel headers before 5.17 lack it. */
#define FUSE_SUPER_MAGIC 0x65735546
#define MAX_LINKS 40
#define FIRST_PAUSE 200
#define LONGEST_PAUSE (50 * G_TIME_SPAN_MILLISECOND)

static void *fail_to_reach(const char *path, int number, GError **error)
{
    if (number == ENOTCONN || number == ECONNABORTED)
        return fail_null(error, CKPT_ERROR_IO,
                         "%s: the mount's daemon has ended; run 'ckptfs unmount' on it and mount "
                         "again",
                         path);
    return fail_null(error, CKPT_ERROR_IO, "%s: %s; give a path in a ckptfs mount that you may use",
                     path, g_strerror(number));
}

/* Sets *fd to the open folder if ckptfs serves it, else to -1. Notes a FUSE mount that is closed to
 * us. */
static bool handshake(const char *folder, int *fd, bool *is_closed, GError **error)
{
    struct statfs filesystem;
    *fd = -1;
    if (statfs(folder, &filesystem) != 0)
        return errno == ENOENT || errno == ENOTDIR || fail_to_reach(folder, errno, error);
    if (filesystem.f_type != FUSE_SUPER_MAGIC)
        return true;
    int opened = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (opened < 0) {
        *is_closed |= errno == EACCES;
        return true;
    }
    WireHello hello = {0};
    bool is_ours = ioctl(opened, WIRE_HELLO, &hello) == 0 && hello.magic == WIRE_MAGIC;
    if (is_ours && hello.version == WIRE_VERSION)
        *fd = opened;
    else
        close(opened);
    return !is_ours || *fd >= 0 ||
           fail(error, CKPT_ERROR_UNSUPPORTED,
                "%s: was mounted by another version of ckptfs; use that one, or mount again",
                folder);
}

/* Moves the first name of `rest` to `folder`, or replaces it by its target if it is a link. */
static bool step(GString *folder, GString *rest)
{
    size_t len = strcspn(rest->str, "/");
    g_autofree char *name = g_strndup(rest->str, len);
    g_autofree char *next = g_canonicalize_filename(name, folder->str);
    g_autofree char *target = g_file_read_link(next, NULL);
    g_string_erase(rest, 0, (gssize)(len + (!target && rest->str[len])));
    if (target)
        g_string_prepend(rest, target);
    if (!target || *target == '/')
        g_string_assign(folder, target ? "/" : next);
    return target != NULL;
}

Client *client_open(const char *path, GError **error)
{
    char start[PATH_MAX] = "";
    if (place_is_address(path))
        return fail_null(error, CKPT_ERROR_USAGE,
                         "an address is not in a ckptfs mount; give a path below a mountpoint");
    if (!*path || (*path != '/' && !getcwd(start, sizeof start)))
        return fail_to_reach(path, ENOENT, error);
    g_autoptr(GString) folder = g_string_new("/");
    g_autoptr(GString) rest = g_string_new(start);
    g_string_append_printf(rest, "/%s", path);
    for (int links = 0; links <= MAX_LINKS; links += step(folder, rest)) {
        g_autofree char *below = place_plain_path(rest->str);
        int fd = -1;
        bool is_closed = false;
        if (below && !handshake(folder->str, &fd, &is_closed, error))
            return NULL;
        if (fd >= 0) {
            Client *client = g_new(Client, 1);
            *client = (Client){fd, g_strdup(folder->str), g_steal_pointer(&below), NULL, NULL};
            return client;
        }
        if (is_closed)
            return fail_null(error, CKPT_ERROR_DENIED,
                             "%s: is a mount that you may not use; run this as its owner, or mount "
                             "with -o allow_other",
                             folder->str);
        if (rest->len == 0)
            return fail_null(error, CKPT_ERROR_USAGE,
                             "%s: not in a ckptfs mount; give a path below a mountpoint", path);
    }
    return fail_to_reach(path, ELOOP, error);
}

Client *client_open_direct(Direct *direct)
{
    Client *client = g_new(Client, 1);
    *client = (Client){-1, g_strdup(direct->top), g_strdup(direct->path), direct,
                       control_new(direct->tree, direct->uploader)};
    return client;
}

void client_close(Client *client)
{
    if (client->fd >= 0)
        close(client->fd);
    g_clear_pointer(&client->control, control_free);
    g_clear_pointer(&client->direct, direct_close);
    g_free(client->mountpoint);
    g_free(client->path);
    g_free(client);
}

json_object *client_request(const Client *client, const char *command)
{
    json_object *request = json_object_new_object();
    json_set_text(request, "command", command);
    json_set_path(request, "path", client->path);
    return request;
}

/* `operation` is WIRE_SEND or WIRE_RECEIVE. Sets errno if it fails. */
static bool transfer(const Client *client, unsigned long operation, WirePacket *packet)
{
    if (!client->control)
        return ioctl(client->fd, operation, packet) == 0;
    Caller caller = {.folder = "", .is_direct = true};
    errno = operation == WIRE_SEND ? control_send(client->control, &caller, packet)
                                   : control_receive(client->control, caller.handle, packet);
    return errno == 0;
}

static bool send_all(const Client *client, const char *text)
{
    WirePacket packet = {0};
    for (size_t left = strlen(text); packet.state != WIRE_END; text += packet.len) {
        packet.len = (uint32_t)MIN(left, sizeof packet.bytes);
        left -= packet.len;
        packet.state = left ? WIRE_MORE : WIRE_END;
        memcpy(packet.bytes, text, packet.len);
        if (!transfer(client, WIRE_SEND, &packet))
            return false;
    }
    return true;
}

static bool receive_all(const Client *client, GString *reply, ProgressBar *progress)
{
    WirePacket packet = {0};
    for (gulong pause = FIRST_PAUSE; packet.state != WIRE_END;) {
        if (!transfer(client, WIRE_RECEIVE, &packet))
            return false;
        if (packet.state != WIRE_BUSY) {
            g_string_append_len(reply, packet.bytes, MIN(packet.len, sizeof packet.bytes));
            continue;
        }
        WireProgress reached;
        memcpy(&reached, packet.bytes, sizeof reached);
        if (progress)
            progress_bar_update(progress, reached.done, reached.total);
        g_usleep(pause);
        pause = MIN(pause + pause / 4, LONGEST_PAUSE);
    }
    return true;
}

json_object *client_ask(Client *client, json_object *request, ProgressBar *progress, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    if (!send_all(client, json_object_to_json_string_ext(request, JSON_C_TO_STRING_PLAIN)) ||
        !receive_all(client, text, progress))
        return fail_to_reach(client->mountpoint, errno, error);
    /* The limits of json_parse() are for files; the daemon has applied its own. */
    g_autoptr(json_object) reply = json_tokener_parse(text->str);
    if (!reply)
        return fail_null(error, CKPT_ERROR_FORMAT, "%s: the daemon's reply is not valid JSON",
                         client->mountpoint);
    json_object *result = json_member(reply, "result", json_type_object);
    if (result)
        return json_object_get(result);
    json_object *failure = json_member(reply, "error", json_type_object);
    return fail_null(error, json_object_get_int(json_member(failure, "code", json_type_int)), "%s",
                     json_text(failure, "message"));
}
