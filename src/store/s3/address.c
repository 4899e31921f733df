/*
 * profile=lab+endpoint=https://host:9000@bucket/any key?with=odd@characters
 *
 * A key may hold any character, so the settings come before the bucket, whose name never holds "="
 * or "@". Their separators mean nothing to a shell, to fstab or in a list of mount options. Values
 * are percent-decoded; the prefix is not.
 */
#include "store/s3/address.h"

#include "store/aws/endpoint.h"

static bool apply_setting(S3Source *source, char *setting)
{
    const struct {
        const char *name;
        char **value;
    } fields[] = {
        {"endpoint", &source->endpoint},   {"profile", &source->profile},
        {"region", &source->region},       {"addressing", &source->addressing},
        {"ca-bundle", &source->ca_bundle},
    };
    char *equals = strchr(setting, '=');
    if (equals)
        *equals = '\0';
    g_strdelimit(setting, "_", '-');
    if (!equals && g_ascii_strcasecmp(setting, "no-sign-request") == 0) {
        source->no_sign_request = true;
        return true;
    }
    for (size_t i = 0; equals && i < G_N_ELEMENTS(fields); i++) {
        char **value = fields[i].value;
        if (g_ascii_strcasecmp(setting, fields[i].name) == 0 && !*value) {
            *value = g_uri_unescape_string(equals + 1, NULL);
            return *value && **value;
        }
    }
    return false;
}

/* Returns what follows them. */
static const char *parse_settings(S3Source *source, const char *location, GError **error)
{
    char mark = location[strcspn(location, "=@/")];
    const char *end = strchr(location, '@');
    if ((mark != '=' && mark != '@') || !end)
        return location;
    g_autofree char *text = g_strndup(location, (size_t)(end - location));
    g_auto(GStrv) settings = g_strsplit(text, "+", -1);
    for (char **setting = settings; *setting; setting++) {
        if (!apply_setting(source, *setting))
            return fail_null(error, CKPT_ERROR_USAGE,
                             "an S3 source's setting number %td is unknown, empty or repeated; "
                             "before the @, join with + any of endpoint=URL, profile=NAME, "
                             "region=NAME, addressing=STYLE, ca-bundle=FILE and no-sign-request, "
                             "and in a value write %%2B, %%40 and %%25 for +, @ and %%",
                             setting - settings + 1);
    }
    return end + 1;
}

S3Source *s3_source_parse(const char *location, GError **error)
{
    g_autoptr(S3Source) source = g_new0(S3Source, 1);
    const char *rest = parse_settings(source, location, error);
    if (!rest)
        return NULL;
    source->bucket = g_strndup(rest, strcspn(rest, "/"));
    if (!aws_is_word(source->bucket) || source->bucket[0] == '.')
        return fail_null(error, CKPT_ERROR_USAGE,
                         "an S3 source has no valid bucket name; write s3://BUCKET/PREFIX or "
                         "s3://SETTINGS@BUCKET/PREFIX");
    rest += strlen(source->bucket);
    size_t len = strlen(rest);
    while (len > 0 && rest[len - 1] == '/')
        len--;
    source->path = g_strndup(rest, len);
    return g_steal_pointer(&source);
}

void s3_source_free(S3Source *source)
{
    g_free(source->bucket);
    g_free(source->path);
    g_free(source->endpoint);
    g_free(source->profile);
    g_free(source->region);
    g_free(source->addressing);
    g_free(source->ca_bundle);
    g_free(source);
}
