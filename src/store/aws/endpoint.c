#include "store/aws/endpoint.h"

#include "base/text.h"
#include "http/xml.h"

#define LONGEST_WORD 255

AwsEndpoint *aws_endpoint_parse(const char *url, const char *setting, GError **error)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    const char *scheme = uri ? g_uri_get_scheme(uri) : "";
    bool is_secure = g_str_equal(scheme, "https");
    if ((!is_secure && !g_str_equal(scheme, "http")) || !g_uri_get_host(uri) ||
        !*g_uri_get_host(uri) || g_uri_get_userinfo(uri) || g_uri_get_query(uri) ||
        g_uri_get_fragment(uri))
        return fail_null(error, CKPT_ERROR_USAGE,
                         "the endpoint is not of the form http(s)://HOST[:PORT]; correct %s",
                         setting);
    AwsEndpoint *endpoint = g_new(AwsEndpoint, 1);
    endpoint->scheme = is_secure ? "https" : "http";
    endpoint->host = g_ascii_strdown(g_uri_get_host(uri), -1);
    int port = g_uri_get_port(uri) == (is_secure ? 443 : 80) ? -1 : g_uri_get_port(uri);
    g_autofree char *origin =
        g_uri_join(G_URI_FLAGS_ENCODED, scheme, NULL, endpoint->host, port, "", NULL, NULL);
    endpoint->authority = g_strdup(origin + strlen(scheme) + strlen("://"));
    const char *path = g_uri_get_path(uri);
    size_t len = strlen(path);
    while (len > 0 && path[len - 1] == '/')
        len--;
    endpoint->path = g_strndup(path, len);
    return endpoint;
}

void aws_endpoint_free(AwsEndpoint *endpoint)
{
    g_free(endpoint->host);
    g_free(endpoint->authority);
    g_free(endpoint->path);
    g_free(endpoint);
}

bool aws_endpoint_is_aws_s3(const AwsEndpoint *endpoint)
{
    static Pattern own = {.source = "(?:^|\\.)s3(?:-[a-z0-9-]+)?(?:\\.dualstack)?"
                                    "(?:\\.[a-z]{2}(?:-[a-z]+)+-\\d+)?(?:\\.vpce)?"
                                    "\\.amazonaws\\.com(?:\\.cn)?$"};
    return pattern_matches(&own, endpoint->host);
}

const char *aws_domain(const char *region)
{
    return g_str_has_prefix(region, "cn-") ? "amazonaws.com.cn" : "amazonaws.com";
}

HttpReply *aws_send(const HttpRequest *request, Attempt *attempt, GError **error)
{
    HttpRequest routed = *request;
    bool is_secure = g_str_has_prefix(request->url, "https:");
    /* libcurl reads every other spelling by itself, and applies no_proxy to this one too. */
    if (!routed.proxy && !is_secure && !g_getenv("http_proxy"))
        routed.proxy = g_getenv("HTTP_PROXY");
    g_autoptr(GError) failure = NULL;
    HttpReply *reply = http_send(&routed, attempt, &failure);
    if (reply)
        return reply;
    if (is_secure && attempt->permanent && !attempt->unreachable)
        return fail_null(error, failure->code, "%s, or name it in AWS_CA_BUNDLE", failure->message);
    error_propagate(error, &failure);
    return NULL;
}

bool aws_is_word(const char *text)
{
    size_t len = text ? strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.") : 0;
    return len > 0 && len <= LONGEST_WORD && !text[len];
}

char *aws_reply_word(const HttpReply *reply, const char *path)
{
    g_autofree char *word = xml_find(reply->body->str, reply->body->len, path);
    return aws_is_word(word) ? g_steal_pointer(&word) : NULL;
}

char *aws_reply_code(const HttpReply *reply, const char *path)
{
    char *code = aws_reply_word(reply, path);
    return code ? code : g_strdup_printf("HTTP %ld", reply->status);
}
