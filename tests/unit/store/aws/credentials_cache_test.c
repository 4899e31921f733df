/* Providers are asked here, and every one is a script of the test's or a server on loopback. */
#include "http/server.h"
#include "store/aws/credentials_cache.h"
#include "store/aws/home.h"

#include <criterion/criterion.h>
#include <unistd.h>

#define REPLY(status, body) "HTTP/1.1 " status " X\r\nConnection: close\r\n\r\n" body
/* The key's id is the number of the run. */
#define PRINT(seconds)                                                                             \
    "echo >>runs; printf '{\"Version\": 1, \"AccessKeyId\": \"%s\", \"SecretAccessKey\": \"s\", "  \
    "\"Expiration\": \"%s\"}' $(wc -l <runs) $(date -u -d '" seconds " seconds' +%FT%TZ)"

TestSuite(credentials, .init = aws_home_enter, .fini = aws_home_leave);

static CredentialsCache *open_keyring(double timeout)
{
    g_autoptr(AwsConfig) config = aws_config_load(NULL, AWS_CHOSEN_BY_ENVIRONMENT, NULL);
    ProviderSetting setting = {.config = config, .region = "eu-west-1", .timeout = timeout};
    Provider *provider = provider_choose(&setting, NULL);
    cr_assert(!provider->url || g_str_has_prefix(provider->url, "http://127.0.0.1:"));
    return credentials_cache_new(provider);
}

static CredentialsCache *open_script(const char *script, double timeout)
{
    aws_home_write(".aws/config", "[default]\ncredential_process = sh 'get keys'\n");
    aws_home_write("get keys", script);
    return open_keyring(timeout);
}

static Credentials *get(CredentialsCache *credentials, const Credentials *refused, GError **error)
{
    return credentials_cache_get(credentials, refused,
                                 &(Attempt){.stall_timeout = 20 * G_TIME_SPAN_SECOND}, error);
}

static void assert_key(CredentialsCache *credentials, const Credentials *refused,
                       const char *expected)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Credentials) keys = get(credentials, refused, &error);
    cr_assert_str_eq(keys ? keys->key_id : error->message, expected);
}

static void *get_second_key(void *data)
{
    void **pair = data;
    assert_key(pair[0], pair[1], "2");
    return NULL;
}

Test(credentials, many_refusals_make_one_renewal_even_from_another_folder)
{
    g_autoptr(CredentialsCache) credentials = open_script("sleep 0.1; " PRINT("3600"), 20);
    cr_assert_eq(chdir("/"), 0);
    g_autoptr(Credentials) first = get(credentials, NULL, NULL);
    assert_key(credentials, NULL, "1");
    void *pair[] = {credentials, first};
    GThread *threads[8];
    for (size_t i = 0; i < G_N_ELEMENTS(threads); i++)
        threads[i] = g_thread_new(NULL, get_second_key, (void *)pair);
    for (size_t i = 0; i < G_N_ELEMENTS(threads); i++)
        g_thread_join(threads[i]);
    assert_key(credentials, first, "2");
    g_autoptr(Credentials) second = get(credentials, NULL, NULL);
    assert_key(credentials, second, "3");
}

Test(credentials, keys_are_renewed_ahead_and_outlive_a_failed_renewal)
{
    g_autoptr(CredentialsCache) credentials = open_script(PRINT("6"), 20);
    g_autoptr(Credentials) first = get(credentials, NULL, NULL);
    aws_home_write("get keys", "echo >>runs; exit 1");
    g_usleep((gulong)MAX(0, (first->expires - g_get_real_time()) * 11 / 20));
    assert_key(credentials, NULL, "1");
    aws_home_write("get keys", PRINT("3600"));
    g_usleep((gulong)MAX(G_TIME_SPAN_SECOND, first->expires - g_get_real_time()));
    assert_key(credentials, NULL, "3");
}

Test(credentials, a_process_that_goes_wrong_is_explained_and_not_quoted)
{
    const char *cases[][2] = {
        {"echo hunter2; echo hunter2 >&2; exit 3", "status 3"},
        {"echo hunter2", "no JSON"},
        {"echo '{\"Version\": 2}'", "\"Version\": 1"},
        {"echo '{\"Version\": 1, \"AccessKeyId\": \"hunter2\"}'", "no secret access key"},
        {"echo '{\"Version\": 1, \"AccessKeyId\": \"a\", \"SecretAccessKey\": \"hunter2\", "
         "\"Expiration\": 17}'",
         "Expiration"},
        {"exec yes hunter2", "more than 1 MiB"},
        {"exec sleep 60", "did not finish"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(CredentialsCache) credentials =
            open_script(cases[i][0], strstr(cases[i][0], "sleep") ? 0.1 : 20);
        g_autoptr(GError) error = NULL;
        cr_assert_null(get(credentials, NULL, &error));
        cr_assert_not_null(strstr(error->message, cases[i][1]), "%s", error->message);
        cr_assert_null(strstr(error->message, "hunter2"));
    }
}

Test(credentials, half_a_key_in_a_file_is_an_error)
{
    aws_home_write(".aws/credentials", "[default]\naws_secret_access_key = secret\n");
    g_autoptr(CredentialsCache) credentials = open_keyring(20);
    g_autoptr(GError) error = NULL;
    cr_assert_null(get(credentials, NULL, &error));
    cr_assert_not_null(strstr(error->message, "no access key id"));
}

Test(credentials, an_instance_with_no_role_means_no_credentials)
{
    const char *replies[] = {REPLY("200", "token"), REPLY("404", ""), NULL};
    g_autoptr(Server) server = server_start(replies);
    g_setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server_url(server), TRUE);
    g_unsetenv("AWS_EC2_METADATA_DISABLED");
    g_autoptr(CredentialsCache) credentials = open_keyring(20);
    g_autoptr(GError) error = NULL;
    cr_assert_null(get(credentials, NULL, &error));
    cr_assert(error_is(error, CKPT_ERROR_DENIED));
    cr_assert_not_null(strstr(error->message, "--no-sign-request"));
}

Test(credentials, sts_is_retried_when_busy_and_not_when_it_refuses)
{
    const char *codes[] = {"Throttling", "AccessDenied"};
    aws_home_write(".aws/config", "[default]\nrole_arn = a&b\nsource_profile = default\n"
                                  "external_id = c d\nduration_seconds = 900\n"
                                  "aws_access_key_id = id\naws_secret_access_key = secret\n");
    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++) {
        g_autofree char *reply = g_strdup_printf(
            REPLY("400", "<ErrorResponse><Error><Code>%s</Code></Error></ErrorResponse>"),
            codes[i]);
        const char *replies[] = {reply, NULL};
        g_autoptr(Server) server = server_start(replies);
        g_setenv("AWS_ENDPOINT_URL_STS", server_url(server), TRUE);
        g_autoptr(CredentialsCache) credentials = open_keyring(20);
        g_autoptr(GError) error = NULL;
        cr_assert_null(get(credentials, NULL, &error));
        cr_assert(error_is(error, i == 0 ? CKPT_ERROR_IO : CKPT_ERROR_DENIED));
        cr_assert(server_saw(server, 0, "/eu-west-1/sts/aws4_request"));
        cr_assert(server_saw(
            server, 0,
            "RoleArn=a%26b&RoleSessionName=ckptfs&ExternalId=c%20d&DurationSeconds=900"));
    }
}
