#include "store/aws/config.h"

#include "store/aws/config_file.h"

char *aws_setting(const char *variable)
{
    g_autofree char *value = g_strdup(g_getenv(variable));
    return value && *g_strstrip(value) ? g_steal_pointer(&value) : NULL;
}

bool aws_setting_is_true(const char *variable)
{
    g_autofree char *value = aws_setting(variable);
    return value && (g_ascii_strcasecmp(value, "true") == 0 || g_str_equal(value, "1"));
}

static char *first_setting(const char *variable, const char *fallback)
{
    char *value = aws_setting(variable);
    return value ? value : aws_setting(fallback);
}

char *aws_path(const char *path)
{
    if (!path || g_path_is_absolute(path))
        return g_strdup(path);
    if (g_str_has_prefix(path, "~/")) {
        g_autofree char *home = aws_setting("HOME");
        return g_canonicalize_filename(path + 2, home && *home == '/' ? home : g_get_home_dir());
    }
    g_autofree char *folder = g_get_current_dir();
    return g_build_filename(folder, path, NULL);
}

AwsConfig *aws_config_load(const char *profile, AwsChooser chooser, GError **error)
{
    static const char *const places[AWS_FILES][2] = {
        [AWS_FILE_CREDENTIALS] = {"AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"},
        [AWS_FILE_CONFIG] = {"AWS_CONFIG_FILE", "~/.aws/config"},
    };
    g_autoptr(AwsConfig) config = g_new0(AwsConfig, 1);
    for (AwsFile file = 0; file < AWS_FILES; file++) {
        g_autofree char *path = aws_setting(places[file][0]);
        config->paths[file] = aws_path(path ? path : places[file][1]);
        config->values[file] = aws_file_read(config->paths[file], file, error);
        if (!config->values[file])
            return NULL;
    }
    config->chooser = chooser;
    config->profile =
        profile ? g_strdup(profile) : first_setting("AWS_PROFILE", "AWS_DEFAULT_PROFILE");
    if (!config->profile)
        config->profile = g_strdup("default");
    if (!g_str_equal(config->profile, "default") &&
        !aws_config_require(config, config->profile, error))
        return NULL;
    return g_steal_pointer(&config);
}

void aws_config_free(AwsConfig *config)
{
    for (AwsFile file = 0; file < AWS_FILES; file++) {
        g_free(config->paths[file]);
        g_clear_pointer(&config->values[file], g_hash_table_unref);
    }
    g_free(config->profile);
    g_free(config);
}

bool aws_config_require(const AwsConfig *config, const char *profile, GError **error)
{
    for (AwsFile file = 0; file < AWS_FILES; file++)
        if (aws_file_has_profile(config->values[file], profile))
            return true;
    return fail(error, CKPT_ERROR_USAGE,
                "no AWS profile '%s'; correct the name, or add [profile %s] to %s or [%s] to %s",
                profile, profile, config->paths[AWS_FILE_CONFIG], profile,
                config->paths[AWS_FILE_CREDENTIALS]);
}

const char *aws_config_get(const AwsConfig *config, const char *profile, const char *key)
{
    const char *value = NULL;
    for (AwsFile file = 0; !value && file < AWS_FILES; file++)
        value = aws_file_get(config->values[file], "profile", profile, key);
    return value;
}

static char *rank(const AwsConfig *config, const char *option, const char *of_environment,
                  const char *of_profile)
{
    if (of_profile && config->chooser == AWS_CHOSEN_BY_SOURCE)
        return g_strdup(of_profile);
    return g_strdup(option ? option : of_environment ? of_environment : of_profile);
}

char *aws_config_choose(const AwsConfig *config, const char *option, const char *variable,
                        const char *key)
{
    g_autofree char *value = variable ? aws_setting(variable) : NULL;
    return rank(config, option, value, aws_config_get(config, config->profile, key));
}

bool aws_config_is_on(const AwsConfig *config, const char *key)
{
    g_autofree char *upper = g_ascii_strup(key, -1), *variable = g_strconcat("AWS_", upper, NULL);
    g_autofree char *value = aws_config_choose(config, NULL, variable, key);
    return value && g_ascii_strcasecmp(value, "true") == 0;
}

char *aws_config_region(const AwsConfig *config, const char *option)
{
    g_autofree char *value = first_setting("AWS_REGION", "AWS_DEFAULT_REGION");
    return rank(config, option, value, aws_config_get(config, config->profile, "region"));
}

static const char *profile_endpoint(const AwsConfig *config, const char *service)
{
    g_autofree char *key = g_strconcat(service, ".endpoint_url", NULL);
    const char *services = aws_config_get(config, config->profile, "services");
    const char *url =
        services ? aws_file_get(config->values[AWS_FILE_CONFIG], "services", services, key) : NULL;
    if (!url)
        url = aws_config_get(config, config->profile, key);
    return url ? url : aws_config_get(config, config->profile, "endpoint_url");
}

char *aws_config_endpoint(const AwsConfig *config, const char *option, const char *service)
{
    if (aws_config_is_on(config, "ignore_configured_endpoint_urls"))
        return g_strdup(option);
    g_autofree char *upper = g_ascii_strup(service, -1);
    g_autofree char *variable = g_strconcat("AWS_ENDPOINT_URL_", upper, NULL);
    g_autofree char *value = first_setting(variable, "AWS_ENDPOINT_URL");
    return rank(config, option, value, profile_endpoint(config, service));
}
