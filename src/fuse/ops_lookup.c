/* The handlers for names: lookups, attributes, links and listings. */
#include "fuse/dispatch.h"

#include "base/path.h"
#include "base/request.h"
#include "fuse/alias/aliases.h"
#include "fuse/folder_lock.h"
#include "fuse/permissions.h"
#include "tree/run_names.h"

#include <errno.h>
#include <sys/statvfs.h>

/* Each name has an inode of its own, so the kernel does not see a write through another link. */
static double attribute_life(const struct stat *status, double life)
{
    return status->st_nlink > 1 ? 0 : life;
}

struct fuse_entry_param server_enter(const Server *server, const char *path, const Node *node)
{
    /* Whoever has just saved through the mount expects @latest to know. */
    bool moves = node->is_volatile || virtual_is_reserved(node->name);
    double life = moves && tree_local_layer(server->tree) ? 0 : tree_attr_timeout(server->tree);
    struct fuse_entry_param entry = {.entry_timeout = node->has_private_name ? 0 : life};
    inodes_enter(server->inodes, path, node, &entry);
    entry.attr_timeout = attribute_life(&entry.attr, life);
    return entry;
}

bool server_reply_entry(const Request *request, Node *found)
{
    g_autoptr(Node) node = found;
    if (!node)
        return false;
    struct fuse_entry_param entry = server_enter(request->server, request->path, node);
    if (fuse_reply_entry(request->req, &entry) != 0)
        inodes_forget(request->server->inodes, entry.ino, 1);
    return true;
}

bool request_is_rm_virtual(const Request *request)
{
    return rm_virtual_cover(request->server->rm_virtual, fuse_req_ctx(request->req)->pid,
                            request->path);
}

static bool serve_lookup(const Request *request, GError **error)
{
    const Server *server = request->server;
    g_autoptr(GError) failure = NULL;
    if (!permissions_check(request, 0, error))
        return false;
    /* Only a sweep's names depend on who asks, and finding that out takes a read of /proc. */
    g_autofree User *user = strchr(request->path, '@') ? permissions_user(request->req) : NULL;
    context_get()->user = user;
    Node *node = folder_lock_lookup(server->tree, request->path, &failure);
    context_get()->user = NULL;
    if (error_is(failure, CKPT_ERROR_ABSENT) && request_is_rm_virtual(request))
        node = virtual_placeholder(path_base_name(request->path));
    return server_reply_entry(request, node) || error_propagate(error, &failure);
}

static void on_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
    Server *server = fuse_req_userdata(req);
    Request request = {serve_lookup, server, req,
                       .path = inodes_path(server->inodes, parent, name)};
    server_serve(&request, server->lookup_workers);
}

static void on_forget(fuse_req_t req, fuse_ino_t ino, uint64_t lookups)
{
    inodes_forget(((Server *)fuse_req_userdata(req))->inodes, ino, lookups);
    fuse_reply_none(req);
}

void server_reply_attributes(fuse_req_t req, fuse_ino_t ino)
{
    const Server *server = fuse_req_userdata(req);
    struct stat status;
    if (ino == FUSE_ROOT_ID)
        inodes_set_top(server->inodes, tree_describe_top(server->tree));
    inodes_stat(server->inodes, ino, &status);
    fuse_reply_attr(req, &status, attribute_life(&status, tree_attr_timeout(server->tree)));
}

static void on_getattr(fuse_req_t req, fuse_ino_t ino, G_GNUC_UNUSED struct fuse_file_info *file)
{
    server_reply_attributes(req, ino);
}

/* The kernel does not check a link's mode, and a sweep's may name what is in a private run. */
static bool may_read_alias(fuse_req_t req, fuse_ino_t ino)
{
    struct stat status;
    inodes_stat(((Server *)fuse_req_userdata(req))->inodes, ino, &status);
    Access access = {status.st_uid, status.st_gid, status.st_mode & 0777};
    g_autofree User *user = access_is_public(access) ? NULL : permissions_user(req);
    return access_permits(access, user, R_OK);
}

/* A link such as last.ckpt is a local copy too. On ESTALE the kernel looks the name up again. */
static bool serve_local_link(const Request *request, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Node) node = tree_lookup_content(request->server->tree, request->path, &failure);
    /* To fail would make the name look absent. One that must not be followed now shows as a file.
     */
    if (error_is(failure, CKPT_ERROR_IO) || error_is(failure, CKPT_ERROR_DENIED)) {
        g_clear_error(&failure);
        node = tree_lookup_deferring(request->server->tree, request->path, &failure);
    }
    if (!node && !error_is(failure, CKPT_ERROR_ABSENT))
        return error_propagate(error, &failure);
    if (node && node->target)
        fuse_reply_readlink(request->req, node->target);
    else
        fuse_reply_err(request->req, ESTALE);
    return true;
}

static void serve_plain_link(fuse_req_t req, fuse_ino_t ino, const char *target)
{
    Server *server = fuse_req_userdata(req);
    const LocalLayer *local = tree_local_layer(server->tree);
    g_autofree char *path = local ? inodes_path(server->inodes, ino, NULL) : NULL;
    struct stat status;
    if (path && local_layer_stat(local, path, &status))
        server_serve(&(Request){serve_local_link, server, req, ino, .path = g_steal_pointer(&path)},
                     server->lookup_workers);
    else
        fuse_reply_readlink(req, target);
}

static void on_readlink(fuse_req_t req, fuse_ino_t ino)
{
    Server *server = fuse_req_userdata(req);
    bool is_alias;
    g_autofree char *target = inodes_target(server->inodes, ino, &is_alias);
    if (!is_alias) {
        serve_plain_link(req, ino, target);
        return;
    }
    if (!may_read_alias(req, ino)) {
        fuse_reply_err(req, EACCES);
        return;
    }
    Handler handler =
        g_str_equal(target, DEFERRED_TARGET) ? folder_lock_serve_readlink : aliases_serve_readlink;
    Request request = {handler,
                       server,
                       req,
                       ino,
                       inodes_path(server->inodes, ino, NULL),
                       .extra = g_steal_pointer(&target)};
    server_serve(&request, server->lookup_workers);
}

/* An open folder: its entries as they were when it was opened or rewound. */
typedef struct {
    GPtrArray *nodes;
    gint64 taken;
    EarlyListing early;
} Snapshot;

static Snapshot *snapshot_of(const struct fuse_file_info *file)
{
    return GSIZE_TO_POINTER(file->fh);
}

static void snapshot_free(void *data)
{
    Snapshot *snapshot = data;
    g_clear_pointer(&snapshot->nodes, g_ptr_array_unref);
    early_listing_clear(&snapshot->early);
    g_free(snapshot);
}

/* Opening a folder only to hold it, as a walk by descriptors does, lists nothing. */
static bool serve_opendir(const Request *request, GError **error)
{
    Server *server = request->server;
    struct fuse_file_info file = request->file;
    Snapshot snapshot = {0};
    if (folder_lock_lists_early(server->tree, file.flags) &&
        !folder_lock_list_early(server->tree, request->path, &snapshot.early, error))
        return false;
    file.fh = GPOINTER_TO_SIZE(g_memdup2(&snapshot, sizeof snapshot));
    server_hold(server, snapshot_of(&file), snapshot_free);
    if (fuse_reply_open(request->req, &file) != 0)
        server_drop(server, snapshot_of(&file));
    return true;
}

static void on_opendir(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *file)
{
    Server *server = fuse_req_userdata(req);
    link_reads_forget(server->link_reads, fuse_req_ctx(req)->pid);
    Request request = {serve_opendir, server, req, ino, inodes_path(server->inodes, ino, NULL),
                       .file = *file};
    server_serve(&request, server->lookup_workers);
}

static void on_releasedir(fuse_req_t req, G_GNUC_UNUSED fuse_ino_t ino, struct fuse_file_info *file)
{
    Server *server = fuse_req_userdata(req);
    control_hang_up(server->control, file->fh);
    rm_virtual_end(server->rm_virtual, file->fh);
    server_drop(server, snapshot_of(file));
    fuse_reply_err(req, 0);
}

/* With no inode number, the kernel takes only the name and kind, and looks the rest up. */
static struct fuse_entry_param bare_entry(EntryKind kind)
{
    mode_t type = kind == ENTRY_DIR ? S_IFDIR : kind == ENTRY_LINK ? S_IFLNK : S_IFREG;
    return (struct fuse_entry_param){.attr = {.st_ino = G_MAXUINT32, .st_mode = type}};
}

static size_t add_entries(const Request *request, bool is_plus, const Snapshot *snapshot, char *buf,
                          GArray *entered)
{
    const Server *server = request->server;
    /* Attributes from a snapshot that has been held for long would undo newer ones. */
    bool is_old = g_get_monotonic_time() - snapshot->taken > 2 * G_TIME_SPAN_SECOND;
    size_t used = 0;
    for (off_t at = request->offset; at < snapshot->nodes->len + 2; at++) {
        const Node *node = at < 2 ? NULL : snapshot->nodes->pdata[at - 2];
        const char *name = node ? node->name : at == 0 ? "." : "..";
        size_t room = request->size - used;
        if ((is_plus ? fuse_add_direntry_plus(request->req, NULL, 0, name, NULL, 0)
                     : fuse_add_direntry(request->req, NULL, 0, name, NULL, 0)) > room)
            break;
        struct fuse_entry_param entry = bare_entry(node ? node->kind : ENTRY_DIR);
        if (node && !node->needs_lookup && !is_old) {
            g_autofree char *path = inodes_path(server->inodes, request->ino, name);
            entry = server_enter(server, path, node);
            g_array_append_val(entered, entry.ino);
        }
        used += is_plus
                    ? fuse_add_direntry_plus(request->req, buf + used, room, name, &entry, at + 1)
                    : fuse_add_direntry(request->req, buf + used, room, name, &entry.attr, at + 1);
    }
    return used;
}

static GPtrArray *list_folder(const Request *request, GError **error)
{
    const Server *server = request->server;
    g_autoptr(GError) failure = NULL;
    GPtrArray *nodes = folder_lock_list(server->tree, request->path,
                                        &snapshot_of(&request->file)->early, &failure);
    if (nodes && tree_local_layer(server->tree))
        rm_virtual_begin(server->rm_virtual, request->file.fh, fuse_req_ctx(request->req)->pid,
                         request->path, nodes);
    if (error_is(failure, CKPT_ERROR_ABSENT)) {
        if (request_is_rm_virtual(request))
            return g_ptr_array_new();
        /* The C library takes ENOENT from a read of a folder for its end. */
        failure->code = CKPT_ERROR_STALE;
    }
    if (!nodes)
        error_propagate(error, &failure);
    return nodes;
}

static bool reply_entries(const Request *request, bool is_plus, GError **error)
{
    const Server *server = request->server;
    Snapshot *snapshot = snapshot_of(&request->file);
    if (request->offset == 0 || !snapshot->nodes) {
        g_autoptr(GPtrArray) nodes =
            permissions_check(request, R_OK, error) ? list_folder(request, error) : NULL;
        if (!nodes || !permissions_filter_listing(request, nodes, error))
            return false;
        g_clear_pointer(&snapshot->nodes, g_ptr_array_unref);
        *snapshot = (Snapshot){g_steal_pointer(&nodes), .taken = g_get_monotonic_time()};
    }
    g_autofree char *buf = g_malloc(request->size);
    g_autoptr(GArray) entered = g_array_new(FALSE, FALSE, sizeof(fuse_ino_t));
    size_t used = add_entries(request, is_plus, snapshot, buf, entered);
    /* A plain listing shows the inodes' numbers, but the kernel keeps none of them. */
    if (fuse_reply_buf(request->req, buf, used) != 0 || !is_plus)
        for (guint i = 0; i < entered->len; i++)
            inodes_forget(server->inodes, g_array_index(entered, fuse_ino_t, i), 1);
    return true;
}

static bool serve_readdir(const Request *request, GError **error)
{
    return reply_entries(request, false, error);
}

static bool serve_readdirplus(const Request *request, GError **error)
{
    return reply_entries(request, true, error);
}

static void serve_listing(Handler handler, fuse_req_t req, fuse_ino_t ino, size_t size,
                          off_t offset, const struct fuse_file_info *file)
{
    Server *server = fuse_req_userdata(req);
    Request request = {handler,
                       server,
                       req,
                       ino,
                       inodes_path(server->inodes, ino, NULL),
                       .file = *file,
                       .size = size,
                       .offset = offset};
    server_serve(&request, server->lookup_workers);
}

/* For sandboxes and other kernels that do not know readdirplus. */
static void on_readdir(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
                       struct fuse_file_info *file)
{
    serve_listing(serve_readdir, req, ino, size, offset, file);
}

static void on_readdirplus(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
                           struct fuse_file_info *file)
{
    serve_listing(serve_readdirplus, req, ino, size, offset, file);
}

static void on_statfs(fuse_req_t req, G_GNUC_UNUSED fuse_ino_t ino)
{
    const LocalLayer *writer = tree_local_layer(((Server *)fuse_req_userdata(req))->tree);
    struct statvfs disk = {.f_bsize = 4096, .f_frsize = 4096, .f_namemax = NAME_MAX};
    if (writer && statvfs(local_layer_folder(writer), &disk) != 0)
        fuse_reply_err(req, errno);
    else
        fuse_reply_statfs(req, &disk);
}

void ops_lookup_register(struct fuse_lowlevel_ops *ops)
{
    ops->lookup = on_lookup;
    ops->forget = on_forget;
    ops->getattr = on_getattr;
    ops->readlink = on_readlink;
    ops->opendir = on_opendir;
    ops->readdir = on_readdir;
    ops->readdirplus = on_readdirplus;
    ops->releasedir = on_releasedir;
    ops->statfs = on_statfs;
}
