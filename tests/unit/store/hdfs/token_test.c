#include "store/aws/home.h"
#include "store/hdfs/token.h"

#include <criterion/criterion.h>

TestSuite(webhdfs_token, .init = aws_home_enter, .fini = aws_home_leave);

#define KIND "HDFS_DELEGATION_TOKEN"

/* Every length here is under 128, and so one byte in both formats. A tag of 0 is none. */
static void add_field(GString *to, int tag, const char *text)
{
    if (tag)
        g_string_append_c(to, (char)(tag << 3 | 2));
    g_string_append_printf(to, "%c%s", (int)strlen(text), text);
}

static GString *token_bytes(const char *kind, const char *service, bool tagged)
{
    const char *fields[] = {"i\xff\xfe", "p\xfb\xef", kind, service};
    GString *bytes = g_string_new(NULL);
    for (int i = 0; i < 4; i++)
        add_field(bytes, tagged ? i + 1 : 0, fields[i]);
    return bytes;
}

/* `services` ends with NULL. */
static GString *token_file(bool protobuf, const char *kind, const char *const *services)
{
    g_autoptr(GString) all = g_string_new(NULL);
    for (const char *const *service = services; *service; service++) {
        g_autoptr(GString) token = token_bytes(kind, *service, protobuf);
        g_autoptr(GString) pair = g_string_new(NULL);
        add_field(pair, protobuf, "a");
        if (protobuf) {
            add_field(pair, 2, token->str);
            add_field(all, 1, pair->str);
        } else {
            g_string_append(g_string_append(all, pair->str), token->str);
        }
    }
    GString *file = g_string_append_c(g_string_new("HDTS"), (char)protobuf);
    g_string_append_c(file, (char)(protobuf ? all->len : g_strv_length((char **)services)));
    return g_string_append(file, all->str);
}

static bool read_token(const char *bytes, size_t len, char **token, GError **error)
{
    cr_assert(g_file_set_contents_full("tokens", bytes, (gssize)len, 0, 0600, NULL));
    g_autoptr(Namenodes) namenodes = namenodes_find(SCHEME_WEBHDFS, "127.0.0.1:9870", NULL);
    namenodes->service = g_strdup("prod");
    return webhdfs_token_read("tokens", namenodes, token, error);
}

static void assert_token_is_for(char *token, const char *kind, const char *service)
{
    cr_assert(token && !strpbrk(token, "+/="), "%s", service);
    g_autoptr(GString) want = token_bytes(kind, service, false);
    g_autofree char *encoded = g_base64_encode((const guchar *)want->str, want->len);
    encoded[strcspn(encoded, "=")] = '\0';
    cr_assert_str_eq(g_strdelimit(g_strdelimit(token, "-", '+'), "_", '/'), encoded, "%s", service);
}

Test(webhdfs_token, the_token_that_fits_the_cluster_best_is_chosen)
{
    const struct {
        const char *kind, *services[3];
        int chosen;
    } cases[] = {
        {KIND, {"ha-hdfs:test", "ha-hdfs:prod"}, 1},
        {KIND, {"ha-hdfs:prod", "127.0.0.1:9870"}, 0},
        {KIND, {"127.0.0.1:8020", "127.0.0.1:9870"}, 1},
        {KIND, {"127.0.0.2:9870", "127.0.0.1:8020"}, 1},
        {"SWEBHDFS delegation", {"ha-swebhdfs:PROD"}, 0},
        {KIND, {"ha-hdfs:test", "127.0.0.2:9870"}, -1},
        {"YARN_AM_RM_TOKEN", {"127.0.0.1:9870"}, -1},
        {KIND, {NULL}, -1},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        for (int protobuf = 0; protobuf < 2; protobuf++) {
            g_autoptr(GString) file = token_file(protobuf, cases[i].kind, cases[i].services);
            g_autofree char *token = NULL;
            cr_assert(read_token(file->str, file->len, &token, NULL), "case %zu", i);
            if (cases[i].chosen < 0)
                cr_assert_null(token, "case %zu", i);
            else
                assert_token_is_for(token, cases[i].kind, cases[i].services[cases[i].chosen]);
        }
    }
}

Test(webhdfs_token, text_reads_the_same_however_it_was_saved)
{
    const char *texts[] = {"HAAE-_9", "HAAE-_9\n", "\xef\xbb\xbf HAAE-_9\r\n"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autofree char *token = NULL;
        cr_assert(read_token(texts[i], strlen(texts[i]), &token, NULL));
        cr_assert_str_eq(token, "HAAE-_9");
    }
}

Test(webhdfs_token, other_text_is_refused_and_not_quoted)
{
    const char *texts[] = {"hunter2&op=DELETE", "hunter2\nhunter2", "{\"Token\": \"hunter2\"}"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autofree char *token = NULL;
        g_autoptr(GError) error = NULL;
        cr_assert_not(read_token(texts[i], strlen(texts[i]), &token, &error));
        cr_assert(strstr(error->message, "hdfs fetchdt") && !strstr(error->message, "hunter2"));
    }
}

Test(webhdfs_token, a_file_that_is_cut_anywhere_is_refused)
{
    for (int protobuf = 0; protobuf < 2; protobuf++) {
        g_autoptr(GString) file =
            token_file(protobuf, KIND, (const char *[]){"ha-hdfs:prod", NULL});
        for (size_t len = strlen("HDTS"); len < file->len; len++) {
            g_autofree char *token = NULL;
            g_autoptr(GError) error = NULL;
            cr_assert_not(read_token(file->str, len, &token, &error), "%zu bytes", len);
            cr_assert(error_is(error, CKPT_ERROR_USAGE));
        }
    }
}

Test(webhdfs_token, damage_gives_an_error_or_a_token_that_is_safe_in_a_query)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);
    for (int round = 0; round < 400; round++) {
        g_autoptr(GString) file =
            token_file(round % 2, KIND, (const char *[]){"ha-hdfs:prod", NULL});
        file->str[g_rand_int_range(rand, 4, (gint32)file->len)] = (char)g_rand_int(rand);
        g_autofree char *token = NULL;
        g_autoptr(GError) error = NULL;
        if (read_token(file->str, file->len, &token, &error))
            cr_assert(!token || g_regex_match_simple("^[\\w-]+$", token, 0, 0));
        else
            cr_assert(error_is(error, CKPT_ERROR_USAGE));
    }
}
