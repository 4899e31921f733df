/*
 * profile=lab+endpoint=https://host:9000@bucket/any key?with=odd@characters
 *
 * A key may hold any character, so the settings come before the bucket, whose name never holds "="
 * or "@". Their separators mean nothing to a shell, to fstab or in a list of mount options. Values
 * are percent-decoded; the prefix is not.
 */
#include "store/s3/address.h"

#include "store/aws/endpoint.h"

#define AT(field) offsetof(StoreOptions, s3.field)
#define OWN(type, source, option)                                                                  \
    G_STRUCT_MEMBER(type, &(source)->own, (option)->offset - offsetof(StoreOptions, s3))

const StoreOption s3_options[] = {
    {"s3-endpoint", "URL", AT(endpoint), "an S3 service other than AWS"},
    {"s3-profile", "NAME", AT(profile), "a profile in ~/.aws, in place of AWS_PROFILE"},
    {"s3-region", "NAME", AT(region), "the region to try first (us-east-1)"},
    {"s3-addressing", "STYLE", AT(addressing), "path, virtual or auto (auto)"},
    {"s3-ca-bundle", "FILE", AT(ca_bundle), "the certificate authorities to trust for S3"},
    {"s3-sse", "METHOD", AT(sse), "encrypt uploads: AES256, aws:kms or aws:kms:dsse"},
    {"s3-sse-kms-key-id", "KEY", AT(sse_kms_key_id), "the KMS key for that: an ARN, id or alias"},
    {"s3-storage-class", "CLASS", AT(storage_class), "for uploads, such as STANDARD_IA"},
    {"s3-requester-pays", NULL, AT(requester_pays), "agree to pay for requests to the bucket"},
    {"no-sign-request", NULL, AT(no_sign_request), "read public buckets without keys"},
    {0},
};

static const char *setting_name(const StoreOption *option)
{
    return option->name + (g_str_has_prefix(option->name, "s3-") ? strlen("s3-") : 0);
}

static bool apply_setting(S3Source *source, char *setting)
{
    char *equals = strchr(setting, '=');
    if (equals)
        *equals = '\0';
    g_strdelimit(setting, "_", '-');
    const StoreOption *option = s3_options;
    while (option->name && g_ascii_strcasecmp(setting, setting_name(option)) != 0)
        option++;
    if (!option->name || !equals != !option->value_name)
        return false;
    if (!equals) {
        OWN(bool, source, option) = true;
        return true;
    }
    char **value = &OWN(char *, source, option);
    if (*value)
        return false;
    *value = g_uri_unescape_string(equals + 1, NULL);
    return *value && **value;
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
            return fail_null(
                error, CKPT_ERROR_USAGE,
                "an S3 source's setting number %td is unknown, empty or repeated; "
                "before the @, join with + any of endpoint=URL, profile=NAME, "
                "region=NAME, addressing=STYLE, ca-bundle=FILE, sse=METHOD, sse-kms-key-id=KEY, "
                "storage-class=CLASS, requester-pays and no-sign-request, "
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
    for (const StoreOption *option = s3_options; option->name; option++)
        if (option->value_name)
            g_free(OWN(char *, source, option));
    g_free(source);
}
