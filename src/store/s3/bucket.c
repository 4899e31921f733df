#include "store/s3/bucket.h"

#include "base/text.h"

#include <errno.h>
#include <unistd.h>

#define LONGEST_HOSTED_NAME 63
#define DEFAULT_REGION "us-east-1"

bool s3_is_region(const char *text)
{
    return aws_is_word(text) && !strchr(text, '.');
}

static AwsConfig *load_config(const S3Source *source, const StoreOptions *options, GError **error)
{
    if (source->own.profile)
        return aws_config_load(source->own.profile, AWS_CHOSEN_BY_SOURCE, error);
    return aws_config_load(options->s3.profile,
                           options->s3.profile ? AWS_CHOSEN_BY_OPTION : AWS_CHOSEN_BY_ENVIRONMENT,
                           error);
}

/* AWS's public address, spelt out, is taken as a first guess at the region and no more. */
static bool choose_place(S3Bucket *bucket, const S3Source *source, const StoreOptions *options,
                         const AwsConfig *config, GError **error)
{
    static Pattern public = {.source = "^https://s3(?:[.-]([a-z]{2}(?:-[a-z]+)+-\\d+))?"
                                       "\\.amazonaws\\.com(?:\\.cn)?/?$"};
    g_autofree char *url = source->own.endpoint
                               ? g_strdup(source->own.endpoint)
                               : aws_config_endpoint(config, options->s3.endpoint, "s3");
    g_autofree char *region = source->own.region ? g_strdup(source->own.region)
                                                 : aws_config_region(config, options->s3.region);
    g_autoptr(GMatchInfo) match = NULL;
    if (url && !g_regex_match(pattern_regex(&public), url, 0, &match)) {
        bucket->endpoint = aws_endpoint_parse(
            url, "--s3-endpoint, AWS_ENDPOINT_URL or the profile's endpoint_url", error);
        if (!bucket->endpoint)
            return false;
    } else if (url && g_match_info_get_match_count(match) > 1) {
        g_free(region);
        region = g_match_info_fetch(match, 1);
    }
    if (region && !s3_is_region(region))
        return fail(error, CKPT_ERROR_USAGE,
                    "the S3 region is not a name such as us-east-1; correct --s3-region, "
                    "AWS_REGION or the profile's region");
    bucket->region = region ? g_intern_string(region) : NULL;
    g_autofree char *service =
        g_strconcat("s3", aws_config_is_on(config, "use_fips_endpoint") ? "-fips" : "",
                    aws_config_is_on(config, "use_dualstack_endpoint") ? ".dualstack" : "", NULL);
    bucket->aws_service = g_intern_string(service);
    return true;
}

/* Left to itself it avoids a host with the name's dots, which no wildcard certificate covers. */
static bool choose_style(S3Bucket *bucket, const char *style, GError **error)
{
    static Pattern labels = {.source =
                                 "^(?-i:(?:[a-z0-9](?:[a-z0-9-]*[a-z0-9])?(?:\\.(?!$)|$))+)$"};
    const AwsEndpoint *endpoint = bucket->endpoint;
    bool fits = strlen(bucket->name) <= LONGEST_HOSTED_NAME &&
                pattern_matches(&labels, bucket->name) &&
                !(endpoint && g_hostname_is_ip_address(endpoint->host));
    bool is_auto = !style || g_ascii_strcasecmp(style, "auto") == 0;
    bucket->may_be_in_host = is_auto && fits;
    if (is_auto)
        bucket->in_host = fits && !endpoint && !strchr(bucket->name, '.');
    else if (g_ascii_strcasecmp(style, "virtual") == 0)
        bucket->in_host = fits;
    else if (g_ascii_strcasecmp(style, "path") != 0)
        return fail(error, CKPT_ERROR_USAGE,
                    "'%s' is no style of S3 addressing; write path, virtual or auto", style);
    return true;
}

static bool choose_trust(S3Bucket *bucket, const char *ca_bundle, GError **error)
{
    bucket->ca_bundle = aws_path(ca_bundle);
    if (bucket->ca_bundle && access(bucket->ca_bundle, R_OK) != 0)
        return fail(error, CKPT_ERROR_USAGE,
                    "%s: %s; correct --s3-ca-bundle, AWS_CA_BUNDLE or the profile's ca_bundle",
                    bucket->ca_bundle, g_strerror(errno));
    return true;
}

static bool choose_keys(S3Bucket *bucket, const AwsConfig *config, GError **error)
{
    ProviderSetting setting = {.config = config,
                               .on_aws =
                                   !bucket->endpoint || aws_endpoint_is_aws_s3(bucket->endpoint),
                               .region = bucket->region ? bucket->region : DEFAULT_REGION,
                               .ca_bundle = bucket->ca_bundle,
                               .timeout = bucket->timeout};
    Provider *provider = provider_choose(&setting, error);
    if (!provider)
        return false;
    /* An instance's network may reach S3 in its own region alone. */
    g_autofree char *region =
        bucket->region || bucket->endpoint ? NULL : provider_ask_region(provider);
    if (region && s3_is_region(region))
        bucket->region = g_intern_string(region);
    bucket->credentials = credentials_cache_new(provider);
    return true;
}

static void add_object_header(S3Bucket *bucket, const char *name, const char *value)
{
    if (value)
        g_ptr_array_add(bucket->object_headers, g_strconcat("x-amz-", name, ": ", value, NULL));
}

static bool choose_encryption(S3Bucket *bucket, const S3Options *options, GError **error)
{
    static const char *const methods[] = {"aws:kms", "aws:kms:dsse", "AES256", NULL};
    static Pattern key_name = {.source = "^(?:arn:|alias/)"}, printable = {.source = "^[ -~]+$"};
    const char *given = options->sse, *key = options->sse_kms_key_id;
    if (given && !key && pattern_matches(&key_name, given))
        key = g_steal_pointer(&given);
    const char *const *method = methods;
    while (given && *method && g_ascii_strcasecmp(given, *method) != 0)
        method++;
    if (!*method)
        return fail(error, CKPT_ERROR_USAGE,
                    "--s3-sse is no method of encryption; write AES256, aws:kms or aws:kms:dsse, "
                    "and name a key with --s3-sse-kms-key-id");
    if (key && (!g_str_has_prefix(*method, "aws:kms") || !pattern_matches(&printable, key)))
        return fail(error, CKPT_ERROR_USAGE,
                    "--s3-sse-kms-key-id takes a key's ARN, id or alias, and goes with "
                    "--s3-sse=aws:kms or aws:kms:dsse");
    add_object_header(bucket, "server-side-encryption", given || key ? *method : NULL);
    add_object_header(bucket, "server-side-encryption-aws-kms-key-id", key);
    return true;
}

/* Each store has classes of its own, so any word will do. */
static bool choose_class(S3Bucket *bucket, const char *given, GError **error)
{
    g_autofree char *class = given ? g_ascii_strup(given, -1) : NULL;
    if (class && (!aws_is_word(class) || g_str_equal(class, "GLACIER") ||
                  g_str_equal(class, "DEEP_ARCHIVE")))
        return fail(error, CKPT_ERROR_USAGE,
                    "--s3-storage-class must be a class that can be read without a restore; write "
                    "one such as STANDARD_IA, INTELLIGENT_TIERING or GLACIER_IR");
    add_object_header(bucket, "storage-class", class);
    return true;
}

static bool configure(S3Bucket *bucket, const S3Source *source, const StoreOptions *options,
                      GError **error)
{
    g_autoptr(AwsConfig) config = load_config(source, options, error);
    if (!config)
        return false;
    g_autofree char *style =
        aws_config_choose(config, options->s3.addressing, NULL, "addressing_style");
    g_autofree char *ca_bundle =
        aws_config_choose(config, options->s3.ca_bundle, "AWS_CA_BUNDLE", "ca_bundle");
    bool is_unsigned =
        source->own.no_sign_request || (options->s3.no_sign_request && !source->own.profile);
    const S3Options *own = &source->own, *common = &options->s3;
    bucket->requester_pays = own->requester_pays || common->requester_pays;
    return choose_encryption(bucket, own->sse || own->sse_kms_key_id ? own : common, error) &&
           choose_class(bucket, own->storage_class ? own->storage_class : common->storage_class,
                        error) &&
           choose_place(bucket, source, options, config, error) &&
           choose_style(bucket, source->own.addressing ? source->own.addressing : style, error) &&
           choose_trust(bucket, source->own.ca_bundle ? source->own.ca_bundle : ca_bundle, error) &&
           (is_unsigned || choose_keys(bucket, config, error));
}

S3Bucket *s3_bucket_new(const S3Source *source, const StoreOptions *options, GError **error)
{
    g_autoptr(S3Bucket) bucket = g_atomic_rc_box_new0(S3Bucket);
    bucket->name = g_strdup(source->bucket);
    bucket->timeout = options->timeout;
    bucket->object_headers = g_ptr_array_new_with_free_func(g_free);
    if (!configure(bucket, source, options, error))
        return NULL;
    if (!bucket->region)
        bucket->region = DEFAULT_REGION;
    const AwsEndpoint *endpoint = bucket->endpoint;
    bucket->id = g_strconcat("s3:", endpoint ? endpoint->authority : aws_domain(bucket->region),
                             endpoint ? endpoint->path : "", "/", bucket->name, NULL);
    return g_steal_pointer(&bucket);
}

AwsEndpoint *s3_bucket_address(const S3Bucket *bucket, const char *region)
{
    g_autofree char *on_aws =
        g_strdup_printf("%s.%s.%s", bucket->aws_service, region, aws_domain(region));
    AwsEndpoint base =
        bucket->endpoint ? *bucket->endpoint : (AwsEndpoint){"https", on_aws, on_aws, ""};
    bool in_host = bucket->in_host;
    g_autofree char *label = in_host ? g_strconcat(bucket->name, ".", NULL) : g_strdup("");
    AwsEndpoint *address = g_new(AwsEndpoint, 1);
    *address = (AwsEndpoint){
        .scheme = base.scheme,
        .host = g_strconcat(label, base.host, NULL),
        .authority = g_strconcat(label, base.authority, NULL),
        .path = in_host ? g_strdup(base.path) : g_strjoin("/", base.path, bucket->name, NULL),
    };
    return address;
}

S3Bucket *s3_bucket_ref(S3Bucket *bucket)
{
    return g_atomic_rc_box_acquire(bucket);
}

static void bucket_clear(void *data)
{
    S3Bucket *bucket = data;
    g_free(bucket->name);
    g_clear_pointer(&bucket->endpoint, aws_endpoint_free);
    g_free(bucket->ca_bundle);
    g_clear_pointer(&bucket->credentials, credentials_cache_free);
    g_ptr_array_unref(bucket->object_headers);
    g_free(bucket->id);
}

void s3_bucket_unref(S3Bucket *bucket)
{
    g_atomic_rc_box_release_full(bucket, bucket_clear);
}
