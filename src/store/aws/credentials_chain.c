/*
 * The order is botocore's: the environment's keys; the profile's role; a web identity; SSO; the
 * credentials file; credential_process; the config file; the container; the instance.
 *
 * A function here that returns NULL with no error has nothing to offer. One that is set up wrongly
 * fails, because going on down the chain would act under some other identity.
 */
#include "store/aws/credentials_provider.h"

#include "base/text.h"
#include "store/aws/config_file.h"

#define CONTAINER_ORIGIN "http://169.254.170.2"
#define INSTANCE_IPV4 "http://169.254.169.254"
#define INSTANCE_IPV6 "http://[fd00:ec2::254]"
#define LONGEST_CHAIN 8

static Provider *provider_new(ProviderKind kind, char *origin)
{
    Provider *provider = g_new0(Provider, 1);
    provider->kind = kind;
    provider->origin = origin;
    return provider;
}

void provider_free(Provider *provider)
{
    while (provider) {
        Provider *signer = provider->sts.signer;
        g_free(provider->origin);
        g_free(provider->url);
        g_free(provider->path);
        g_free(provider->file.profile);
        g_strfreev(provider->process.argv);
        g_free(provider->sts.form);
        g_free(provider->sts.region);
        g_free(provider->sts.ca_bundle);
        g_free(provider);
        provider = signer;
    }
}

static Provider *from_environment(GError **error)
{
    g_autofree char *key_id = aws_setting("AWS_ACCESS_KEY_ID");
    g_autofree char *secret = aws_setting("AWS_SECRET_ACCESS_KEY");
    if (!key_id)
        return NULL;
    if (!secret)
        return fail_null(error, CKPT_ERROR_DENIED,
                         "AWS_ACCESS_KEY_ID has no secret; set AWS_SECRET_ACCESS_KEY too");
    return provider_new(PROVIDER_ENVIRONMENT,
                        g_strdup("AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN"));
}

static Provider *from_file(const AwsConfig *config, const char *profile, AwsFile file)
{
    if (!aws_file_get(config->values[file], "profile", profile, "aws_access_key_id") &&
        !aws_file_get(config->values[file], "profile", profile, "aws_secret_access_key"))
        return NULL;
    Provider *provider = provider_new(
        PROVIDER_FILE, g_strdup_printf("the profile '%s' in %s", profile, config->paths[file]));
    provider->path = g_strdup(config->paths[file]);
    provider->file.kind = file;
    provider->file.profile = g_strdup(profile);
    return provider;
}

static Provider *from_process(const ProviderSetting *setting, const char *profile,
                              const char *command, GError **error)
{
    g_autoptr(Provider) provider = provider_new(
        PROVIDER_PROCESS, g_strdup_printf("the credential_process of the profile '%s'", profile));
    provider->path = g_get_current_dir();
    provider->process.timeout = setting->timeout;
    if (!g_shell_parse_argv(command, NULL, &provider->process.argv, NULL))
        return fail_null(error, CKPT_ERROR_USAGE, "%s is not a command; check its quotes",
                         provider->origin);
    return g_steal_pointer(&provider);
}

/* Plain HTTP would show the token and the keys to the network. */
static bool may_serve_container(const char *url)
{
    static Pattern local = {.source = "^(?:localhost|127(?:\\.\\d{1,3}){3}|::1|"
                                      "169\\.254\\.170\\.23?|fd00:ec2::23)$"};
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_ENCODED, NULL);
    if (!uri || !g_uri_get_host(uri) || g_uri_get_userinfo(uri))
        return false;
    const char *scheme = g_uri_get_scheme(uri);
    return g_str_equal(scheme, "https") ||
           (g_str_equal(scheme, "http") && pattern_matches(&local, g_uri_get_host(uri)));
}

static Provider *from_container(GError **error)
{
    g_autofree char *relative = aws_setting("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    g_autofree char *url =
        relative ? g_strconcat(CONTAINER_ORIGIN, *relative == '/' ? "" : "/", relative, NULL)
                 : aws_setting("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    if (!url)
        return NULL;
    if (!may_serve_container(url))
        return fail_null(error, CKPT_ERROR_USAGE,
                         "AWS_CONTAINER_CREDENTIALS_FULL_URI must be https://, or http:// on "
                         "loopback or at the address of ECS or EKS; correct it");
    Provider *provider =
        provider_new(PROVIDER_CONTAINER, g_strdup("the container's credential service"));
    g_autofree char *token_file = aws_setting("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    provider->url = g_steal_pointer(&url);
    provider->path = aws_path(token_file);
    return provider;
}

/* An instance's keys are of no use to another store, which should not get to see their token. */
static Provider *from_instance(const ProviderSetting *setting, GError **error)
{
    static const char variable[] = "AWS_EC2_METADATA_SERVICE_ENDPOINT";
    g_autofree char *named = aws_setting(variable);
    if (aws_setting_is_true("AWS_EC2_METADATA_DISABLED") || (!setting->on_aws && !named))
        return NULL;
    g_autofree char *url =
        aws_config_choose(setting->config, NULL, variable, "ec2_metadata_service_endpoint");
    g_autofree char *mode =
        aws_config_choose(setting->config, NULL, "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE",
                          "ec2_metadata_service_endpoint_mode");
    const char *standard =
        mode && g_ascii_strcasecmp(mode, "IPv6") == 0 ? INSTANCE_IPV6 : INSTANCE_IPV4;
    g_autoptr(AwsEndpoint) endpoint = aws_endpoint_parse(url ? url : standard, variable, error);
    if (!endpoint)
        return NULL;
    Provider *provider =
        provider_new(PROVIDER_INSTANCE, g_strdup("the instance's metadata service"));
    provider->url = g_strconcat(endpoint->scheme, "://", endpoint->authority, endpoint->path, NULL);
    return provider;
}

static void add_field(GString *form, const char *name, const char *value)
{
    if (!value)
        return;
    g_autofree char *encoded = http_escape(value, NULL);
    g_string_append_printf(form, "&%s=%s", name, encoded);
}

typedef struct {
    const char *arn, *session, *external_id, *seconds;
    const char *token_file; /* NULL if other keys assume the role. */
} AssumedRole;

static Provider *from_sts(const ProviderSetting *setting, const AssumedRole *role, GError **error)
{
    g_autofree char *url = aws_config_endpoint(setting->config, NULL, "sts");
    /* GovCloud's plain address is its FIPS one. */
    bool is_fips = aws_config_is_on(setting->config, "use_fips_endpoint") &&
                   !g_str_has_prefix(setting->region, "us-gov-");
    if (!url)
        url = g_strdup_printf("https://sts%s.%s.%s", is_fips ? "-fips" : "", setting->region,
                              aws_domain(setting->region));
    g_autoptr(AwsEndpoint) endpoint =
        aws_endpoint_parse(url, "AWS_ENDPOINT_URL_STS or the profile's endpoint_url", error);
    if (!endpoint)
        return NULL;
    GString *form = g_string_new("Version=2011-06-15");
    add_field(form, "Action", role->token_file ? "AssumeRoleWithWebIdentity" : "AssumeRole");
    add_field(form, "RoleArn", role->arn);
    add_field(form, "RoleSessionName", role->session ? role->session : PACKAGE_NAME);
    add_field(form, "ExternalId", role->token_file ? NULL : role->external_id);
    add_field(form, "DurationSeconds", role->seconds);

    Provider *provider = provider_new(role->token_file ? PROVIDER_WEB_IDENTITY : PROVIDER_ROLE,
                                      g_strconcat("the role ", role->arn, NULL));
    provider->url = g_strconcat(endpoint->scheme, "://", endpoint->authority,
                                *endpoint->path ? endpoint->path : "/", NULL);
    provider->path = aws_path(role->token_file);
    provider->sts.form = g_string_free(form, FALSE);
    provider->sts.region = g_strdup(setting->region);
    provider->sts.ca_bundle = g_strdup(setting->ca_bundle);
    return provider;
}

static Provider *from_web_identity(const ProviderSetting *setting, GError **error)
{
    g_autofree char *token_file = aws_setting("AWS_WEB_IDENTITY_TOKEN_FILE");
    g_autofree char *arn = aws_setting("AWS_ROLE_ARN");
    g_autofree char *session = aws_setting("AWS_ROLE_SESSION_NAME");
    if (!token_file)
        return NULL;
    if (!arn)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "AWS_WEB_IDENTITY_TOKEN_FILE has no role; set AWS_ROLE_ARN too");
    return from_sts(
        setting, &(AssumedRole){.arn = arn, .session = session, .token_file = token_file}, error);
}

/* AWS's own command line can sign in in more ways, and hand over the keys. */
static Provider *refuse_sign_in(const char *profile, const char *what, GError **error)
{
    return fail_null(error, CKPT_ERROR_USAGE,
                     "the profile '%s' uses %s, which ckptfs cannot do by itself; use a second "
                     "profile with 'credential_process = aws configure export-credentials "
                     "--profile %s --format process'",
                     profile, what, profile);
}

/* The keys that a profile has without a role. */
static Provider *from_own_keys(const ProviderSetting *setting, const char *profile, GError **error)
{
    const AwsConfig *config = setting->config;
    /* AWS's tools would sign in, so keys that are stored beside this may be someone else's. */
    bool signs_in = aws_config_get(config, profile, "sso_account_id") ||
                    aws_config_get(config, profile, "sso_role_name");
    Provider *provider = signs_in ? NULL : from_file(config, profile, AWS_FILE_CREDENTIALS);
    const char *command = aws_config_get(config, profile, "credential_process");
    if (!provider && command)
        return from_process(setting, profile, command, error);
    if (!provider && !signs_in)
        provider = from_file(config, profile, AWS_FILE_CONFIG);
    if (!provider && (signs_in || aws_config_get(config, profile, "sso_session") ||
                      aws_config_get(config, profile, "sso_start_url")))
        return refuse_sign_in(profile, "SSO", error);
    if (!provider && aws_config_get(config, profile, "login_session"))
        return refuse_sign_in(profile, "'aws login'", error);
    return provider;
}

static Provider *from_credential_source(const ProviderSetting *setting, const char *name,
                                        GError **error)
{
    if (g_ascii_strcasecmp(name, "Environment") == 0)
        return from_environment(error);
    if (g_ascii_strcasecmp(name, "EcsContainer") == 0)
        return from_container(error);
    if (g_ascii_strcasecmp(name, "Ec2InstanceMetadata") == 0)
        return from_instance(setting, error);
    return fail_null(error, CKPT_ERROR_USAGE,
                     "credential_source cannot be '%s'; write Environment, EcsContainer or "
                     "Ec2InstanceMetadata",
                     name);
}

static Provider *from_role(const ProviderSetting *setting, const char *profile, int depth,
                           GError **error);

/* A source profile's stored keys come before its role, so that a profile can name itself. */
static Provider *from_source_profile(const ProviderSetting *setting, const char *profile,
                                     const char *source, int depth, GError **error)
{
    const AwsConfig *config = setting->config;
    if (!aws_config_require(config, source, error))
        return NULL;
    if (g_str_equal(source, profile) || aws_config_get(config, source, "aws_access_key_id") ||
        !aws_config_get(config, source, "role_arn"))
        return from_own_keys(setting, source, error);
    if (depth == LONGEST_CHAIN)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "source_profile leads from '%s' in a circle or through more than %d "
                         "roles; end it at a profile with keys",
                         config->profile, LONGEST_CHAIN);
    return from_role(setting, source, depth + 1, error);
}

static Provider *find_signer(const ProviderSetting *setting, const char *profile, int depth,
                             GError **error)
{
    const char *source = aws_config_get(setting->config, profile, "source_profile");
    const char *named = aws_config_get(setting->config, profile, "credential_source");
    if (!source == !named)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "the profile '%s' has a role_arn; give it exactly one of source_profile, "
                         "credential_source and web_identity_token_file",
                         profile);
    g_autoptr(GError) failure = NULL;
    Provider *signer = source ? from_source_profile(setting, profile, source, depth, &failure)
                              : from_credential_source(setting, named, &failure);
    if (failure)
        error_propagate(error, &failure);
    else if (!signer)
        g_set_error(error, CKPT_ERROR, CKPT_ERROR_DENIED,
                    "the profile '%s' needs keys from '%s' for its role, and there are none to be "
                    "had; provide them, or correct its %s",
                    profile, source ? source : named,
                    source ? "source_profile" : "credential_source");
    return signer;
}

static Provider *from_role(const ProviderSetting *setting, const char *profile, int depth,
                           GError **error)
{
    const AwsConfig *config = setting->config;
    AssumedRole role = {.arn = aws_config_get(config, profile, "role_arn"),
                        .session = aws_config_get(config, profile, "role_session_name"),
                        .external_id = aws_config_get(config, profile, "external_id"),
                        .seconds = aws_config_get(config, profile, "duration_seconds"),
                        .token_file = aws_config_get(config, profile, "web_identity_token_file")};
    if (!role.arn)
        return NULL;
    if (aws_config_get(config, profile, "mfa_serial"))
        return refuse_sign_in(profile, "MFA", error);
    g_autoptr(Provider) provider = from_sts(setting, &role, error);
    if (provider && !role.token_file) {
        provider->sts.signer = find_signer(setting, profile, depth, error);
        if (!provider->sts.signer)
            return NULL;
    }
    return g_steal_pointer(&provider);
}

Provider *provider_choose(const ProviderSetting *setting, GError **error)
{
    const char *profile = setting->config->profile;
    bool is_ambient = setting->config->chooser == AWS_CHOSEN_BY_ENVIRONMENT;
    g_autoptr(GError) failure = NULL;
    Provider *provider = is_ambient ? from_environment(&failure) : NULL;
    if (!provider && !failure)
        provider = from_role(setting, profile, 1, &failure);
    if (!provider && !failure && is_ambient)
        provider = from_web_identity(setting, &failure);
    if (!provider && !failure)
        provider = from_own_keys(setting, profile, &failure);
    if (!provider && !failure)
        provider = from_container(&failure);
    if (!provider && !failure)
        provider = from_instance(setting, &failure);
    if (failure)
        error_propagate(error, &failure);
    else if (!provider)
        g_set_error(error, CKPT_ERROR, CKPT_ERROR_DENIED,
                    "no S3 credentials for the profile '%s'; " NO_CREDENTIALS_REMEDY, profile);
    return provider;
}
