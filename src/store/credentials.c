#include "store/credentials.h"

/* Leaves key_id NULL if it has nothing to offer, and fails if it is set up wrongly. */
typedef bool (*Provider)(Credentials *credentials, GError **error);

char *aws_setting(const char *variable)
{
    g_autofree char *value = g_strdup(g_getenv(variable));
    return value && *g_strstrip(value) ? g_steal_pointer(&value) : NULL;
}

static bool from_environment(Credentials *credentials, GError **error)
{
    credentials->key_id = aws_setting("AWS_ACCESS_KEY_ID");
    if (!credentials->key_id)
        return true;
    credentials->secret = aws_setting("AWS_SECRET_ACCESS_KEY");
    credentials->token = aws_setting("AWS_SESSION_TOKEN");
    credentials->origin = "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN";
    if (!credentials->secret)
        return fail(error, CKPT_ERROR_DENIED,
                    "AWS_ACCESS_KEY_ID has no secret; set AWS_SECRET_ACCESS_KEY too");
    return true;
}

Credentials *credentials_get(GError **error)
{
    static const Provider chain[] = {from_environment};
    g_autoptr(Credentials) credentials = g_new0(Credentials, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(chain); i++) {
        if (!chain[i](credentials, error))
            return NULL;
        if (credentials->key_id)
            return g_steal_pointer(&credentials);
    }
    return fail_null(error, CKPT_ERROR_DENIED,
                     "no S3 credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
}

void credentials_free(Credentials *credentials)
{
    g_free(credentials->key_id);
    g_free(credentials->secret);
    g_free(credentials->token);
    g_free(credentials);
}
