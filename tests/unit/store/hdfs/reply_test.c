#include "store/hdfs/reply.h"

#include <criterion/criterion.h>

#define THROWN(name, message)                                                                      \
    "{\"RemoteException\": {\"exception\": \"" name "\", \"message\": \"" message "\"}}"

static HttpReply *reply_new(long status, const char *body)
{
    HttpReply *reply = g_new(HttpReply, 1);
    *reply = (HttpReply){status, g_hash_table_new(g_str_hash, g_str_equal), g_string_new(body)};
    return reply;
}

Test(webhdfs_reply, the_exception_decides_and_not_the_status)
{
    const struct {
        long status;
        const char *body;
        CkptError code;
        bool wants_login;
    } cases[] = {
        {404, THROWN("FileNotFoundException", "/a"), CKPT_ERROR_STALE, false},
        {403, THROWN("AccessControlException", "/a (is not a directory)"), CKPT_ERROR_STALE, false},
        {403, THROWN("AccessControlException", "Permission denied"), CKPT_ERROR_DENIED, false},
        {500, THROWN("AccessControlException", "Permission denied"), CKPT_ERROR_DENIED, false},
        {500, THROWN("RemoteException", "User: a is not allowed to impersonate b"),
         CKPT_ERROR_DENIED, false},
        {403, THROWN("InvalidToken", "is expired"), CKPT_ERROR_DENIED, true},
        {403, THROWN("SecurityException", "SecretManager$InvalidToken: x"), CKPT_ERROR_DENIED,
         true},
        {403, THROWN("SecurityException", "InvalidToken: StandbyException"), CKPT_ERROR_IO, false},
        {403, THROWN("StandbyException", "in state standby"), CKPT_ERROR_IO, false},
        {403, THROWN("SafeModeException", ""), CKPT_ERROR_IO, false},
        {403, THROWN("IOException", "/FileNotFoundException/InvalidToken"), CKPT_ERROR_IO, false},
        {403, "{\"RemoteException\": {\"exception\": \"RetriableException\", \"message\": null}}",
         CKPT_ERROR_IO, false},
        {400, THROWN("IllegalArgumentException", "op"), CKPT_ERROR_USAGE, false},
        {404, "<html>", CKPT_ERROR_IO, false},
        {404, "{\"RemoteException\": 1}", CKPT_ERROR_IO, false},
        {403, "<html>", CKPT_ERROR_DENIED, false},
        {503, "", CKPT_ERROR_IO, false},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(HttpReply) reply = reply_new(cases[i].status, cases[i].body);
        g_autoptr(GError) error = NULL;
        cr_assert_not(webhdfs_check(reply, NULL, &error));
        cr_expect(error_is(error, cases[i].code), "%s: %s", cases[i].body, error->message);
        cr_expect_eq(webhdfs_wants_login(reply), cases[i].wants_login, "%s", cases[i].body);
    }
}

Test(webhdfs_reply, a_message_is_one_short_line_without_the_token)
{
    g_autofree char *filler = g_strnfill(5000, 'x');
    const char *tails[] = {"\\n\\tat org.apache.Trace", filler};
    for (size_t i = 0; i < G_N_ELEMENTS(tails); i++) {
        g_autofree char *body = g_strdup_printf(THROWN("IOException", "bad hunter2 %s"), tails[i]);
        g_autoptr(HttpReply) reply = reply_new(403, body);
        g_autoptr(GError) error = NULL;
        cr_assert_not(webhdfs_check(reply, "hunter2", &error));
        cr_assert(g_str_has_prefix(error->message, "IOException: bad (hidden) "));
        cr_assert(!strstr(error->message, "Trace") && strlen(error->message) < 400);
    }
}

static json_object *status_json(const char *members)
{
    g_autofree char *text = g_strdup_printf("{%s}", members);
    g_autoptr(HttpReply) reply = reply_new(200, g_strdelimit(text, "'", '"'));
    json_object *object = webhdfs_json(reply, NULL);
    cr_assert_not_null(object, "%s", text);
    return object;
}

#define NAMED "'pathSuffix': 'a', "
#define FILE_OF(length, time)                                                                      \
    NAMED "'type': 'FILE', 'length': " #length ", 'modificationTime': " #time

Test(webhdfs_reply, a_status_becomes_an_entry)
{
    g_autoptr(json_object) object = status_json(
        FILE_OF(9007199254740993, 1700000000123) ", 'fileId': 16386, 'permission': '1640'");
    FileStatus status;
    cr_assert(webhdfs_parse_status(object, &status, NULL));
    cr_assert_str_eq(status.entry.name, "a");
    cr_assert_eq(status.entry.kind, ENTRY_FILE);
    cr_assert_eq(status.entry.size, 9007199254740993);
    cr_assert_eq(status.entry.mtime, 1700000000123000000);
    cr_assert_eq(status.entry.mode, 0640);
    cr_assert_eq(webhdfs_inode(&status.entry), 16386);
}

Test(webhdfs_reply, inode_time_and_length_each_make_another_version)
{
    const char *files[] = {FILE_OF(1, 1),
                           FILE_OF(2, 1),
                           FILE_OF(1, 2),
                           FILE_OF(1, -1),
                           FILE_OF(1, 9223372036854775807),
                           FILE_OF(1, 1) ", 'fileId': 7"};
    g_autoptr(GHashTable) versions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        g_autoptr(json_object) object = status_json(files[i]);
        FileStatus status;
        cr_assert(webhdfs_parse_status(object, &status, NULL), "%s", files[i]);
        cr_assert(status.entry.mtime >= 0);
        cr_assert(g_hash_table_add(versions, g_strdup(status.entry.version)), "%s", files[i]);
    }
}

Test(webhdfs_reply, a_broken_status_is_a_failure_and_no_verdict)
{
    const char *broken[] = {
        "",
        FILE_OF(-1, 1),
        FILE_OF(1.5, 1),
        FILE_OF("1", 1),
        FILE_OF(1, null),
        "'type': 'FILE', 'length': 1, 'modificationTime': 1",
        NAMED "'type': 'SYMLINK', 'length': 0, 'modificationTime': 1",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(broken); i++) {
        g_autoptr(json_object) object = status_json(broken[i]);
        g_autoptr(GError) error = NULL;
        FileStatus status;
        cr_assert_not(webhdfs_parse_status(object, &status, &error), "%s", broken[i]);
        cr_assert(error_is(error, CKPT_ERROR_IO));
    }
}
