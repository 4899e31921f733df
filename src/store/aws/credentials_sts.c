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
                               const char *secret, GError **error)
{
    if (reply->status == 200) {
        g_autofree char *key_id = field(provider, reply, "AccessKeyId");
        g_autofree char *secret = field(provider, reply, "SecretAccessKey");
        g_autofree char *token = field(provider, reply, "SessionToken");
        g_autofree char *expiration = field(provider, reply, "Expiration");
        g_autofree char *origin = g_strconcat("STS at ", host, NULL);
        return credentials_new(origin, key_id, secret, token, expiration, error);
    }
    g_autofree char *code = aws_reply_code(reply, "ErrorResponse/Error");
    g_autofree char *said = aws_reply_quote(reply, "ErrorResponse/Error", secret);
    if (aws_is_transient(reply, code))
        return fail_null(error, CKPT_ERROR_IO, "STS at %s answered %s", host, said);
    return fail_null(error, CKPT_ERROR_DENIED,
                     "STS at %s refused %s (%s); check whom the role trusts, the region, and %s",
                     host, provider->origin, said,
                     provider->sts.signer ? provider->sts.signer->origin : provider->path);
}

/* Signs it with `keys`, or else adds `token`. */
static HttpReply *send_form(const Provider *provider, const AwsEndpoint *endpoint,
                            const Credentials *keys, const char *token, int64_t clock_offset,
                            Attempt *attempt, GError **error)
{
    g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(headers, g_strdup("content-type: application/x-www-form-urlencoded"));
    g_autofree char *encoded = token ? http_escape(token, NULL) : NULL;
    char *form =
        g_strconcat(provider->sts.form, token ? "&WebIdentityToken=" : NULL, encoded, NULL);
    g_autoptr(GBytes) body = g_bytes_new_take(form, strlen(form));
    g_autoptr(GDateTime) now = aws_now(clock_offset);
    SigV4Request signing = {.method = "POST",
                            .host = endpoint->authority,
                            .path = *endpoint->path ? endpoint->path : "/",
                            .query = "",
                            .region = provider->sts.region,
                            .time = now,
                            .service = "sts",
                            .body = form};
    if (keys)
        sigv4_sign(&signing, keys, headers);
    HttpRequest request = {.method = "POST",
                           .url = provider->url,
                           .headers = headers,
                           .body = body,
                           .ca_bundle = provider->sts.ca_bundle};
    HttpReply *reply = aws_send(&request, attempt, error);
    if (!reply)
        g_prefix_error(error, "asking STS (AWS_ENDPOINT_URL_STS) for %s: ", provider->origin);
    return reply;
}

Credentials *provider_ask_sts(const Provider *provider, Attempt *attempt, GError **error)
{
    g_autoptr(AwsEndpoint) endpoint = aws_endpoint_parse(provider->url, "STS's address", error);
    if (!endpoint)
        return NULL;
    const Provider *signer = provider->sts.signer;
    g_autoptr(Credentials) keys = signer ? provider_fetch(signer, attempt, error) : NULL;
    g_autofree char *token = signer ? NULL : provider_read_token(provider, attempt, error);
    if (!keys && !token)
        return NULL;
    attempt->permanent = false;
    int64_t offset = 0;
    g_autoptr(HttpReply) reply = send_form(provider, endpoint, keys, token, offset, attempt, error);
    if (reply && keys && aws_correct_clock(reply, &offset)) {
        http_reply_free(reply);
        reply = send_form(provider, endpoint, keys, token, offset, attempt, error);
    }
    const char *secret = keys ? keys->token : token;
    return reply ? take_reply(provider, endpoint->authority, reply, secret, error) : NULL;
}
