/* Replies that a healthy server does not give. The system tests cover a real one. */
#include "cache/cache.h"
#include "http/server.h"
#include "store/aws/home.h"
#include "store/s3/dir.h"
#include "store/s3/subtree.h"

#include <criterion/criterion.h>

#define REPLY(status, headers, body)                                                               \
    "HTTP/1.1 " status " X\r\nConnection: close\r\n" headers "\r\n" body
#define REFUSAL(status, code) REPLY(status, "", "<Error><Code>" code "</Code></Error>")
#define PAGE(inside) REPLY("200", "", "<ListBucketResult>" inside "</ListBucketResult>")
#define LAST "<IsTruncated>false</IsTruncated>"
#define MORE(token)                                                                                \
    "<IsTruncated>true</IsTruncated><NextContinuationToken>" token "</NextContinuationToken>"
#define OBJECT(key) "<Contents><Key>" key "</Key><Size>10</Size><ETag>v1</ETag></Contents>"
#define PART(range, body) REPLY("206", "ETag: \"v1\"\r\nContent-Range: bytes " range "\r\n", body)
#define PROBED PAGE(LAST)

static void set_environment(void)
{
    aws_home_enter();
    g_setenv("AWS_ACCESS_KEY_ID", "id", TRUE);
    g_setenv("AWS_SECRET_ACCESS_KEY", "secret", TRUE);
    g_setenv("AWS_SESSION_TOKEN", "token\r\n", TRUE);
}

TestSuite(s3, .init = set_environment, .fini = aws_home_leave);

static Dir *open_bucket(Server *server, GError **error)
{
    return s3_open("s3", "bkt",
                   &(StoreOptions){.s3.endpoint = (char *)server_url(server), .timeout = 3}, error);
}

static bool read_object(Server *server, char *buf, size_t len, uint64_t offset, GError **error)
{
    g_autoptr(Dir) dir = open_bucket(server, NULL);
    Entry entry = {.name = "a+b", .size = 10, .version = "v1"};
    g_autoptr(Blob) blob = dir_open_blob(dir, &entry, NULL);
    cr_assert_eq(server_request_count(server), 1);
    return blob_read(blob, buf, len, offset, error);
}

Test(s3, a_listing_goes_on_past_empty_broken_and_throttled_pages)
{
    const char *replies[] = {PROBED,
                             PAGE(OBJECT("b") MORE("t+%1")),
                             REFUSAL("503", "SlowDown"),
                             PAGE(MORE("t2")),
                             PAGE(OBJECT("junk") "<"),
                             PAGE(OBJECT("a") LAST),
                             NULL};
    g_autoptr(Server) server = server_start(replies);
    g_autoptr(Dir) dir = open_bucket(server, NULL);
    g_autoptr(Listing) listing = dir_list(dir, NULL);
    cr_assert_eq(listing->count, 2);
    cr_assert(server_saw(server, 3, "continuation-token=t%2B%251&"));
}

Test(s3, a_repeated_token_fails_the_whole_listing)
{
    const char *replies[] = {PROBED, PAGE(OBJECT("a") MORE("t")), NULL};
    g_autoptr(Server) server = server_start(replies);
    g_autoptr(Dir) dir = open_bucket(server, NULL);
    g_autoptr(GError) error = NULL;
    cr_assert_null(dir_list(dir, &error));
    cr_assert(error_is(error, CKPT_ERROR_IO));
}

static GHashTable *list_subtree(Server *server, const char *from, unsigned pages)
{
    g_autoptr(Dir) dir = open_bucket(server, NULL);
    return s3_list_subtree(dir, &(SubtreeRange){from, pages, .deadline = G_MAXINT64}, NULL);
}

Test(s3, a_recursive_listing_gives_only_the_folders_that_it_has_whole)
{
    const char *replies[] = {PROBED, PAGE(OBJECT("r/b/1") OBJECT("r/c/1") MORE("t")),
                             PAGE(OBJECT("r/c/2") OBJECT("s/d/1") OBJECT("s/e/1") MORE("u")), NULL};
    g_autoptr(Server) server = server_start(replies);
    g_autoptr(GHashTable) folders = list_subtree(server, "r/b", 2);
    cr_assert(server_saw(server, 1, "start-after=r%2Fb "));
    cr_assert_eq(g_hash_table_size(folders), 3);
    cr_assert_eq(((Listing *)g_hash_table_lookup(folders, "r/b/"))->count, 1);
    cr_assert_eq(((Listing *)g_hash_table_lookup(folders, "r/c/"))->count, 2);
    cr_assert_eq(((Listing *)g_hash_table_lookup(folders, "s/d/"))->count, 1);
}

Test(s3, a_recursive_listing_that_is_unsorted_or_delimited_gives_nothing)
{
    const char *pages[] = {PAGE(OBJECT("b/1") OBJECT("a/1") MORE("t")),
                           PAGE("<CommonPrefixes><Prefix>a/</Prefix></CommonPrefixes>" LAST)};
    for (size_t i = 0; i < G_N_ELEMENTS(pages); i++) {
        const char *replies[] = {PROBED, pages[i], NULL};
        g_autoptr(Server) server = server_start(replies);
        cr_assert_null(list_subtree(server, "", 1));
    }
}

Test(s3, a_body_resumes_after_a_cut_and_after_a_stall)
{
    const char *replies[] = {PROBED, PART("2-8/10", "23"), PART("4-8/10", "45" THEN_STALL),
                             PART("6-8/10", "678 and more"), NULL};
    g_autoptr(Server) server = server_start(replies);
    char buf[8] = "";
    cr_assert(read_object(server, buf, 7, 2, NULL));
    cr_assert_str_eq(buf, "2345678");
    cr_assert(server_saw(server, 3, "GET /bkt/a%2Bb "));
    cr_assert(server_saw(server, 3, "range: bytes=6-8\r\n"));
    cr_assert(server_saw(server, 3, "if-match: \"v1\"\r\n"));
}

Test(s3, no_byte_of_a_doubtful_reply_is_used)
{
    const char *doubtful[] = {
        PART("0-2/10", "xxx"),
        PART("2-4/11", "xxx"),
        REPLY("206", "ETag: \"v1\"\r\n", "xxx"),
        REPLY("206", "Content-Range: bytes 2-4/10\r\n", "xxx"),
        REPLY("206", "ETag: v1\r\nContent-Range: bytes 2-4/10\r\nContent-Length: 4\r\n", "xxxx"),
        REPLY("200", "ETag: \"v1\"\r\nContent-Length: 10\r\n", "xxxxxxxxxx"),
        REPLY("204", "", ""),
        REPLY("500", "", "xxx"),
        REFUSAL("400", "RequestTimeout"),
        "",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(doubtful); i++) {
        const char *replies[] = {PROBED, doubtful[i], PART("2-4/10", "234"), NULL};
        g_autoptr(Server) server = server_start(replies);
        char buf[4] = "";
        cr_assert(read_object(server, buf, 3, 2, NULL), "%s", doubtful[i]);
        cr_assert_str_eq(buf, "234", "%s", doubtful[i]);
    }
}

Test(s3, a_whole_object_serves_a_range_at_its_start)
{
    const char *replies[] = {
        PROBED, REPLY("200", "ETag: v1\r\nContent-Length: 10\r\n", "0123456789"), NULL};
    g_autoptr(Server) server = server_start(replies);
    char buf[4] = "";
    cr_assert(read_object(server, buf, 3, 0, NULL));
    cr_assert_str_eq(buf, "012");
}

Test(s3, a_read_that_cannot_succeed_fails_at_once_and_never_as_absent)
{
    const struct {
        const char *reply;
        CkptError code;
    } cases[] = {
        {REFUSAL("404", "NoSuchKey"), CKPT_ERROR_STALE},
        {REFUSAL("412", "PreconditionFailed"), CKPT_ERROR_STALE},
        {REFUSAL("416", "InvalidRange"), CKPT_ERROR_STALE},
        {REPLY("206", "ETag: \"v2\"\r\nContent-Range: bytes 2-4/10\r\n", "new"), CKPT_ERROR_STALE},
        {REFUSAL("403", "InvalidObjectState"), CKPT_ERROR_DENIED},
        {REFUSAL("400", "ExpiredToken"), CKPT_ERROR_DENIED},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        const char *replies[] = {PROBED, cases[i].reply, NULL};
        g_autoptr(Server) server = server_start(replies);
        g_autoptr(GError) error = NULL;
        char buf[3];
        cr_assert_not(read_object(server, buf, 3, 2, &error));
        cr_assert(error_is(error, cases[i].code), "%s", error->message);
        cr_assert(g_str_has_prefix(error->message, "s3://bkt/a+b: "));
        cr_assert_eq(server_request_count(server), 2);
    }
}

Test(s3, a_source_that_cannot_be_listed_says_what_to_do)
{
    const char *cases[][2] = {
        {REFUSAL("404", "NoSuchBucket"), "no such bucket"},
        {REFUSAL("403", "InvalidAccessKeyId"), "check AWS_ACCESS_KEY_ID"},
        {REFUSAL("403", "RequestTimeTooSkewed"), "set the clock"},
        {REFUSAL("400", "IllegalLocationConstraintException"), "--s3-region"},
        {REPLY("301", "x-amz-bucket-region: a.b/c\r\n", ""), "--s3-region"},
        {REPLY("404", "", "<html/>"), "check --s3-endpoint"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        const char *replies[] = {cases[i][0], NULL};
        g_autoptr(Server) server = server_start(replies);
        g_autoptr(GError) error = NULL;
        cr_assert_null(open_bucket(server, &error));
        cr_assert_not_null(strstr(error->message, cases[i][1]), "%s", error->message);
        cr_assert_eq(server_request_count(server), 1);
    }
}

Test(s3, the_region_that_the_store_names_is_used_from_then_on)
{
    const char *hints[] = {
        REPLY("301", "x-amz-bucket-region: eu-west-1\r\n", ""),
        REPLY("307", "x-amz-bucket-region: eu-west-1\r\nLocation: http://127.0.0.1:1/\r\n", ""),
        REPLY("400", "", "<Error><Region>eu-west-1</Region></Error>"),
    };
    for (size_t i = 0; i < G_N_ELEMENTS(hints); i++) {
        const char *replies[] = {hints[i], PROBED, NULL};
        g_autoptr(Server) server = server_start(replies);
        g_autoptr(Dir) dir = open_bucket(server, NULL);
        g_autoptr(Listing) listing = dir_list(dir, NULL);
        cr_assert_eq(server_request_count(server), 3);
        cr_assert(server_saw(server, 0, "/us-east-1/s3/"));
        cr_assert(server_saw(server, 2, "/eu-west-1/s3/"));
    }
}

Test(s3, regions_that_point_at_each_other_are_an_error)
{
    const char *replies[] = {REPLY("301", "x-amz-bucket-region: eu-west-1\r\n", ""),
                             REPLY("301", "x-amz-bucket-region: us-east-1\r\n", ""), NULL};
    g_autoptr(Server) server = server_start(replies);
    cr_assert_null(open_bucket(server, NULL));
    cr_assert_eq(server_request_count(server), 2);
}

Test(s3, a_folder_wins_over_an_object_and_keys_that_are_no_paths_are_left_out)
{
    const char *replies[] = {
        PAGE(OBJECT("a") OBJECT("..") OBJECT(
            "full_$folder$") "<Contents><Key>emr_$folder$</Key><Size>0</Size></Contents>"
                             "<CommonPrefixes><Prefix>a/</Prefix></CommonPrefixes>"
                             "<CommonPrefixes><Prefix>/</Prefix></CommonPrefixes>" LAST),
        NULL};
    g_autoptr(Server) server = server_start(replies);
    g_autoptr(Dir) dir = open_bucket(server, NULL);
    g_autoptr(Listing) listing = dir_list(dir, NULL);
    cr_assert_eq(listing->count, 3);
    cr_assert_eq(listing->entries[0].kind, ENTRY_DIR);
    cr_assert_str_eq(listing->entries[1].name, "emr");
    cr_assert_eq(listing->entries[1].kind, ENTRY_DIR);
    cr_assert_eq(listing->entries[2].kind, ENTRY_FILE);
}

Test(s3, pages_that_version_0_1_cached_are_not_fetched_again)
{
    const char *replies[] = {PROBED, REFUSAL("404", "NoSuchKey"), NULL};
    g_autoptr(Server) server = server_start(replies);
    g_autoptr(Dir) remote = open_bucket(server, NULL);
    Cache *cache = cache_open(&(CacheOptions){.path = "cache", .capacity = 100 << 20});
    g_autofree char *id = g_strdup_printf("s3:%s/bkt/a\nv1\n%d",
                                          server_url(server) + strlen("http://"), (int)CACHE_UNIT);
    g_autofree char *page = g_strnfill(CACHE_UNIT, 'x');
    cache_put(cache, id, page, CACHE_UNIT, 0);
    g_autoptr(Dir) dir = cache_wrap(cache, remote);
    Entry entry = {.name = "a", .size = CACHE_UNIT, .mtime = G_MAXINT64, .version = "v1"};
    g_autoptr(Blob) blob = dir_open_blob(dir, &entry, NULL);
    char buf[4] = "";
    cr_assert(blob_read(blob, buf, 3, 0, NULL));
    cr_assert_str_eq(buf, "xxx");
    cache_close(cache);
}
