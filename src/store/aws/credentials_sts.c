/*
 * POST Action=ACTION&RoleArn=..., signed with other keys or carrying a web identity's token.
 *
 * <ACTIONResponse> <ACTIONResult> <Credentials>
 *     <AccessKeyId/> <SecretAccessKey/> <SessionToken/> <Expiration/>
 * or <ErrorResponse> <Error> <Code/>
 */
#include "store/aws/credentials_provider.h"

#include "http/xml.h"
#include "store/aws/sigv4.h"

static char *field(const Provider *provider, const HttpReply *reply, const char *name)
{
    const char *action = provider->sts.signer ? "AssumeRole" : "AssumeRoleWithWebIdentity";
    g_autofree char *path =
        g_strdup_printf("%sResponse/%sResult/Credentials/%s", action, action, name);
    char *text = xml_find(reply->body->str, reply->body->len, path);
    return text ? g_strstrip(text) : NULL;
}

static Credentials *take_reply(const Provider *provider, const char *host, const HttpReply *reply,
                               GError **error)
{
    if (reply->status == 200) {
        g_autofree char *key_id = field(provider, reply, "AccessKeyId");
        g_autofree char *secret = field(provider, reply, "SecretAccessKey");
        g_autofree char *token = field(provider, reply, "SessionToken");
        g_autofree char *expiration = field(provider, reply, "Expiration");
        g_autofree char *origin = g_strconcat("STS at ", host, NULL);
        return credentials_new(origin, key_id, secret, token, expiration, error);
    }
    g_autofree char *code = aws_reply_code(reply, "ErrorResponse/Error/Code");
    if (http_status_is_transient(reply->status) || g_str_has_prefix(code, "Throttling") ||
        g_str_equal(code, "IDPCommunicationError"))
        return fail_null(error, CKPT_ERROR_IO, "STS at %s answered %s", host, code);
    return fail_null(error, CKPT_ERROR_DENIED,
                     "STS at %s refused %s (%s); check whom the role trusts, the region, and %s",
                     host, provider->origin, code,
                     provider->sts.signer ? provider->sts.signer->origin : provider->path);
}

static char *signed_form(const Provider *provider, const AwsEndpoint *endpoint, GPtrArray *headers,
                         Attempt *attempt, GError **error)
{
    g_autoptr(Credentials) keys = provider_fetch(provider->sts.signer, attempt, error);
    if (!keys)
        return NULL;
    attempt->permanent = false;
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    SigV4Request request = {.method = "POST",
                            .host = endpoint->authority,
                            .path = *endpoint->path ? endpoint->path : "/",
                            .query = "",
                            .region = provider->sts.region,
                            .time = now,
                            .service = "sts",
                            .body = provider->sts.form};
    sigv4_sign(&request, keys, headers);
    return g_strdup(provider->sts.form);
}

static char *form_with_token(const Provider *provider, Attempt *attempt, GError **error)
{
    g_autofree char *token = provider_read_token(provider, attempt, error);
    g_autofree char *encoded = token ? http_escape(token, NULL) : NULL;
    return token ? g_strconcat(provider->sts.form, "&WebIdentityToken=", encoded, NULL) : NULL;
}

Credentials *provider_ask_sts(const Provider *provider, Attempt *attempt, GError **error)
{
    g_autoptr(AwsEndpoint) endpoint = aws_endpoint_parse(provider->url, "STS's address", error);
    if (!endpoint)
        return NULL;
    g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(headers, g_strdup("content-type: application/x-www-form-urlencoded"));
    char *form = provider->sts.signer ? signed_form(provider, endpoint, headers, attempt, error)
                                      : form_with_token(provider, attempt, error);
    if (!form)
        return NULL;
    g_autoptr(GBytes) body = g_bytes_new_take(form, strlen(form));
    HttpRequest request = {.method = "POST",
                           .url = provider->url,
                           .headers = headers,
                           .body = body,
                           .ca_bundle = provider->sts.ca_bundle};
    g_autoptr(HttpReply) reply = aws_send(&request, attempt, error);
    if (!reply)
        g_prefix_error(error, "asking STS (AWS_ENDPOINT_URL_STS) for %s: ", provider->origin);
    return reply ? take_reply(provider, endpoint->authority, reply, error) : NULL;
}
