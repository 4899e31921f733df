/* Gets keys from the environment, a file, or the service of a container or an instance. */
#include "store/aws/credentials_provider.h"

#include "base/text.h"
#include "store/aws/config_file.h"

/* Off EC2 nothing answers, and someone is waiting to be told so. */
#define INSTANCE_TIMEOUT G_TIME_SPAN_SECOND
#define INSTANCE_REGION "/latest/meta-data/placement/region"
#define INSTANCE_ROLES "/latest/meta-data/iam/security-credentials/"

static Credentials *read_environment(const Provider *provider, GError **error)
{
    g_autofree char *key_id = aws_setting("AWS_ACCESS_KEY_ID");
    g_autofree char *secret = aws_setting("AWS_SECRET_ACCESS_KEY");
    g_autofree char *token = aws_setting("AWS_SESSION_TOKEN");
    return credentials_new(provider->origin, key_id, secret, token, NULL, error);
}

/* Read anew, because sign-in tools keep temporary keys there. It may be half written just now. */
static Credentials *read_file(const Provider *provider, Attempt *attempt, GError **error)
{
    attempt->permanent = true;
    g_autoptr(GError) failure = NULL;
    g_autoptr(GHashTable) values = aws_file_read(provider->path, provider->file.kind, &failure);
    if (!values)
        return fail_null(error, CKPT_ERROR_IO, "%s", failure->message);
    const char *profile = provider->file.profile;
    return credentials_new(
        provider->origin, aws_file_get(values, "profile", profile, "aws_access_key_id"),
        aws_file_get(values, "profile", profile, "aws_secret_access_key"),
        aws_file_get(values, "profile", profile, "aws_session_token"), NULL, error);
}

char *provider_read_token(const Provider *provider, Attempt *attempt, GError **error)
{
    g_autofree char *token = text_read_file(provider->path, CKPT_ERROR_IO, error);
    if (token && *g_strstrip(token))
        return g_steal_pointer(&token);
    attempt->permanent = true;
    return token ? fail_null(error, CKPT_ERROR_IO, "%s: is empty; put the token there",
                             provider->path)
                 : NULL;
}

/* A service in plain HTTP is on this machine, where a proxy could not reach it. */
static HttpReply *ask(const Provider *provider, const char *method, const char *path,
                      const char *header, Attempt *attempt, GError **error)
{
    g_autofree char *url = g_strconcat(provider->url, path, NULL);
    g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
    if (header)
        g_ptr_array_add(headers, g_strdup(header));
    g_autoptr(GBytes) empty = g_str_equal(method, "PUT") ? g_bytes_new(NULL, 0) : NULL;
    bool is_remote = provider->kind == PROVIDER_CONTAINER && g_str_has_prefix(url, "https:");
    HttpRequest request = {.method = method,
                           .url = url,
                           .headers = headers,
                           .body = empty,
                           .proxy = is_remote ? NULL : ""};
    g_autoptr(HttpReply) reply = http_send(&request, attempt, error);
    if (!reply) {
        g_prefix_error(error, "%s: ", provider->origin);
        return NULL;
    }
    if (reply->status == 200)
        return g_steal_pointer(&reply);
    attempt->permanent = !http_status_is_transient(reply->status);
    return fail_null(error, CKPT_ERROR_IO, "%s answered HTTP %ld; check its role and its token",
                     provider->origin, reply->status);
}

static Credentials *ask_container(const Provider *provider, Attempt *attempt, GError **error)
{
    g_autofree char *token = provider->path ? provider_read_token(provider, attempt, error)
                                            : aws_setting("AWS_CONTAINER_AUTHORIZATION_TOKEN");
    if (provider->path && !token)
        return NULL;
    g_autofree char *header = token ? g_strconcat("Authorization: ", token, NULL) : NULL;
    g_autoptr(HttpReply) reply = ask(provider, "GET", "", header, attempt, error);
    return reply ? credentials_parse(provider->origin, reply->body, false, error) : NULL;
}

/* The header that further requests must carry. */
static char *open_session(const Provider *provider, Attempt *attempt, GError **error)
{
    attempt->stall_timeout = INSTANCE_TIMEOUT;
    g_autoptr(HttpReply) token = ask(provider, "PUT", "/latest/api/token",
                                     "x-aws-ec2-metadata-token-ttl-seconds: 21600", attempt, error);
    return token ? g_strconcat("x-aws-ec2-metadata-token: ", g_strstrip(token->body->str), NULL)
                 : NULL;
}

char *provider_ask_region(const Provider *provider)
{
    Attempt attempt = {0};
    g_autofree char *header =
        provider->kind == PROVIDER_INSTANCE ? open_session(provider, &attempt, NULL) : NULL;
    g_autoptr(HttpReply) reply =
        header ? ask(provider, "GET", INSTANCE_REGION, header, &attempt, NULL) : NULL;
    return reply ? g_strdup(g_strstrip(reply->body->str)) : NULL;
}

static Credentials *ask_instance(const Provider *provider, Attempt *attempt, GError **error)
{
    g_autofree char *header = open_session(provider, attempt, error);
    g_autoptr(HttpReply) roles =
        header ? ask(provider, "GET", INSTANCE_ROLES, header, attempt, error) : NULL;
    if (!roles)
        return NULL;
    g_autofree char *role = g_strndup(roles->body->str, strcspn(roles->body->str, "\r\n"));
    g_autofree char *encoded = http_escape(role, "+=,@");
    g_autofree char *path = g_strconcat(INSTANCE_ROLES, encoded, NULL);
    g_autoptr(HttpReply) reply = ask(provider, "GET", path, header, attempt, error);
    return reply ? credentials_parse(provider->origin, reply->body, false, error) : NULL;
}

Credentials *provider_fetch(const Provider *provider, Attempt *attempt, GError **error)
{
    switch (provider->kind) {
    case PROVIDER_ENVIRONMENT:
        return read_environment(provider, error);
    case PROVIDER_FILE:
        return read_file(provider, attempt, error);
    case PROVIDER_PROCESS:
        return provider_run_process(provider, attempt, error);
    case PROVIDER_ROLE:
    case PROVIDER_WEB_IDENTITY:
        return provider_ask_sts(provider, attempt, error);
    case PROVIDER_CONTAINER:
        return ask_container(provider, attempt, error);
    case PROVIDER_INSTANCE:
        return ask_instance(provider, attempt, error);
    }
    g_assert_not_reached();
}
