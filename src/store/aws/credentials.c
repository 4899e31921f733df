#include "store/aws/credentials.h"

#include "base/json.h"

Credentials *credentials_new(const char *origin, const char *key_id, const char *secret,
                             const char *token, const char *expiration, GError **error)
{
    if (!key_id || !*key_id || !secret || !*secret)
        return fail_null(error, CKPT_ERROR_IO, "%s gave no %s; check it", origin,
                         key_id && *key_id ? "secret access key" : "access key id");
    gint64 expires = 0;
    if (expiration && *expiration) {
        g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
        g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(expiration, utc);
        if (!time)
            return fail_null(
                error, CKPT_ERROR_IO,
                "%s gave an Expiration that is not like 2030-01-31T12:00:00Z; check it", origin);
        expires = MAX(g_date_time_to_unix(time), 1) * G_TIME_SPAN_SECOND;
    }
    Credentials *credentials = g_atomic_rc_box_new(Credentials);
    *credentials = (Credentials){g_strdup(key_id), g_strdup(secret),
                                 token && *token ? g_strdup(token) : NULL, expires};
    return credentials;
}

Credentials *credentials_parse(const char *origin, const GString *json, bool of_process,
                               GError **error)
{
    g_autoptr(json_object) root = json_parse(origin, json->str, json->len, NULL);
    if (!root)
        return fail_null(error, CKPT_ERROR_IO, "%s gave no JSON object; check it", origin);
    double version = 0;
    if (of_process && (!json_number(root, "Version", &version) || version != 1))
        return fail_null(error, CKPT_ERROR_IO, "%s must print \"Version\": 1; check it", origin);
    /* As text whatever its type, so that a number is refused and not taken for "never". */
    const char *expiration = json_object_get_string(json_object_object_get(root, "Expiration"));
    return credentials_new(
        origin, json_text(root, "AccessKeyId"), json_text(root, "SecretAccessKey"),
        json_text(root, of_process ? "SessionToken" : "Token"), expiration, error);
}

Credentials *credentials_ref(Credentials *credentials)
{
    return g_atomic_rc_box_acquire(credentials);
}

static void credentials_clear(void *data)
{
    Credentials *credentials = data;
    g_free(credentials->key_id);
    g_free(credentials->secret);
    g_free(credentials->token);
}

void credentials_unref(Credentials *credentials)
{
    g_atomic_rc_box_release_full(credentials, credentials_clear);
}

bool credentials_equal(const Credentials *one, const Credentials *other)
{
    return g_str_equal(one->key_id, other->key_id) && g_str_equal(one->secret, other->secret) &&
           g_strcmp0(one->token, other->token) == 0;
}
