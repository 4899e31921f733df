/* ckptfs unmount MOUNTPOINT */
#include "cli/commands/sync.h"
#include "cli/term/output.h"
#include "fuse/mount_table.h"

#include <errno.h>
#include <grp.h>
#include <unistd.h>

/* A program that never stops writing makes the mount busy, which is then what is reported. */
#define MOST_SYNCS 3

static ExitCode refuse(const char *given, const char *path)
{
    g_autoptr(GError) error = NULL;
    for (g_autofree char *above = g_strdup(path); !error && strlen(above) > 1;) {
        g_autofree char *below = above;
        above = g_path_get_dirname(below);
        g_autofree char *device = mountpoint_device(above);
        if (device)
            g_set_error(&error, CKPT_ERROR, CKPT_ERROR_USAGE,
                        "%s: is not a mountpoint; did you mean 'ckptfs unmount %s'?", given, above);
    }
    if (!error)
        g_set_error(&error, CKPT_ERROR, CKPT_ERROR_USAGE,
                    "%s: is not a ckptfs mount; 'findmnt -t fuse.ckptfs' lists them", given);
    return command_fail(EXIT_MOUNT, error);
}

/* Without allow_other a mount answers only its owner, so root asks as that user. */
static bool become_owner(const char *mountpoint, uid_t uid, gid_t gid, GError **error)
{
    if (geteuid() != 0 || uid == 0 || access(mountpoint, F_OK) == 0 || errno != EACCES)
        return true;
    return (setgroups(0, NULL) == 0 && setgid(gid) == 0 && setuid(uid) == 0) ||
           fail(error, CKPT_ERROR_DENIED, "%s: cannot act as its owner (%s); run this as that user",
                mountpoint, g_strerror(errno));
}

/* Sets *uploads to NULL if the mount has none. More may be saved during a wait, so it asks again.
 */
static bool await_uploads(const char *mountpoint, const Options *options, json_object **uploads,
                          GError **error)
{
    g_autoptr(Client) client = client_open(mountpoint, error);
    for (int round = 0; client && round < MOST_SYNCS; round++) {
        g_autoptr(json_object) before = *uploads;
        g_autoptr(GError) failure = NULL;
        *uploads = sync_ask(client, options, mountpoint, &failure);
        if (!*uploads)
            return error_is(failure, CKPT_ERROR_USAGE) || error_propagate(error, &failure);
        if (json_get_count(*uploads, "pending_count") > 0 ||
            (before && json_get_count(before, "uploaded_bytes") ==
                           json_get_count(*uploads, "uploaded_bytes")))
            break;
    }
    return client != NULL;
}

static ExitCode detach(const char *mountpoint, bool is_lazy)
{
    g_autoptr(GError) error = NULL;
    if (mountpoint_detach(mountpoint, is_lazy, &error))
        return EXIT_OK;
    if (error->code != EBUSY)
        return command_fail(error->code == EPERM ? EXIT_DENIED : EXIT_FAILED, error);
    g_autofree char *line =
        g_strdup_printf("%s: is busy, so it stays mounted; end the programs that use it ('fuser "
                        "-vm' names them) and cd out of it, or add --force",
                        mountpoint);
    return command_fail(EXIT_FAILED, &(GError){.message = line});
}

static void complain(const char *mountpoint, json_object *uploads, bool is_unmounted)
{
    sync_complain(uploads);
    g_autofree char *line = g_strdup_printf(
        is_unmounted ? "%s: is unmounted with uploads left; keep the local folder, and mount it "
                       "again to send them"
                     : "%s: stays mounted, as uploads are left; try again, or add --force",
        mountpoint);
    command_fail(EXIT_FAILED, &(GError){.message = line});
}

static void print(json_object *result, const char *mountpoint)
{
    json_object *uploads = json_member(result, "uploads", json_type_object);
    if (json_is_true(result, "was_dead"))
        output_line(STYLE_WARN,
                    "%s: its daemon had died, and the mount is removed. If it had --upload, mount "
                    "it again to send what is left",
                    mountpoint);
    if (!uploads)
        return;
    if (json_is_true(result, "unmounted") && json_get_count(uploads, "pending_count") == 0)
        output_line(STYLE_PLAIN, "%s: unmounted; everything is in %s", mountpoint,
                    json_text(uploads, "target"));
    sync_print_notes(uploads);
}

static ExitCode run(Options *options)
{
    const char *given = options->operands->pdata[0];
    g_autofree char *mountpoint = mountpoint_locate(given);
    uid_t uid;
    gid_t gid;
    if (!*given || !mountpoint_owner(mountpoint, &uid, &gid))
        return refuse(given, mountpoint);
    if (chdir("/") != 0)
        g_debug("this process may keep the mount busy: %s", g_strerror(errno));
    g_autoptr(GError) error = NULL;
    if (!become_owner(mountpoint, uid, gid, &error))
        return command_fail(EXIT_DENIED, error);

    g_autoptr(json_object) result = answer_new();
    json_object *uploads = NULL;
    bool is_dead = mountpoint_is_dead(mountpoint);
    if (!is_dead && !await_uploads(mountpoint, options, &uploads, &error))
        return command_fail(command_code(error), error);
    json_object_object_add(result, "uploads", uploads);
    bool is_left = json_get_count(uploads, "pending_count") > 0;
    ExitCode code =
        is_left && !options->force ? EXIT_FAILED : detach(mountpoint, is_dead || options->force);
    json_set_path(result, "mountpoint", mountpoint);
    json_object_object_add(result, "unmounted", json_object_new_boolean(code == EXIT_OK));
    json_object_object_add(result, "was_dead", json_object_new_boolean(is_dead));
    if (options->json)
        output_json(result);
    else if (code == EXIT_OK || uploads)
        print(result, mountpoint);
    if (is_left)
        complain(mountpoint, uploads, code == EXIT_OK);
    return is_left ? EXIT_FAILED : code;
}

const Command command_unmount = {
    .name = "unmount",
    .operands = "MOUNTPOINT",
    .fewest = 1,
    .most = 1,
    .summary = "Wait for the uploads, and unmount",
    .details = "If an upload is left or the mount is in use, it fails and the mount stays.\n"
               "It also removes a mount whose daemon has died. It may be spelled umount.\n",
    .example = "  ckptfs unmount /mnt/ckpt\n",
    .options = (const Option[]){{"timeout", "SECONDS", option_parse_timeout, AT(stall_timeout),
                                 "how long to wait without progress (the mount's)"},
                                {"force", NULL, option_parse_switch, AT(force),
                                 "unmount even if it is in use, or uploads are left"},
                                OPTION_JSON,
                                {0}},
    .run = run,
};
