/* AWS's settings: the environment, and the profiles of the config and credentials files. */
#pragma once

#include "base/error.h"

typedef enum { AWS_FILE_CREDENTIALS, AWS_FILE_CONFIG, AWS_FILES } AwsFile;

/* Who chose the profile. */
typedef enum {
    AWS_CHOSEN_BY_ENVIRONMENT,
    AWS_CHOSEN_BY_OPTION, /* Keys in the environment do not count. */
    AWS_CHOSEN_BY_SOURCE, /* Also, what the profile sets outranks options and variables. */
} AwsChooser;

typedef struct {
    char *profile;
    AwsChooser chooser;
    char *paths[AWS_FILES];        /* Absolute. */
    GHashTable *values[AWS_FILES]; /* From aws_file_read(). */
} AwsConfig;

/* Reads both files. `profile` is NULL if the environment chooses. A named one must exist. */
AwsConfig *aws_config_load(const char *profile, AwsChooser chooser, GError **error);
void aws_config_free(AwsConfig *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AwsConfig, aws_config_free)

/* Fails with USAGE unless one of the files has that profile. */
bool aws_config_require(const AwsConfig *config, const char *profile, GError **error);

/* A value of any profile, from either file; NULL if it is missing or empty. */
const char *aws_config_get(const AwsConfig *config, const char *profile, const char *key);

/* These settle a setting for the chosen profile. `option` and the result may be NULL. */
char *aws_config_choose(const AwsConfig *config, const char *option, const char *variable,
                        const char *key);
bool aws_config_is_on(const AwsConfig *config, const char *key); /* Its variable is AWS_KEY. */
char *aws_config_region(const AwsConfig *config, const char *option);
/* `service` is "s3" or "sts". NULL stands for AWS's own. */
char *aws_config_endpoint(const AwsConfig *config, const char *option, const char *service);

/* A copy of an environment variable without surrounding space; NULL if it is unset or blank. */
char *aws_setting(const char *variable);
bool aws_setting_is_true(const char *variable);

/* Expands "~/" and makes the path absolute, as the daemon leaves its folder. Accepts NULL. */
char *aws_path(const char *path);
