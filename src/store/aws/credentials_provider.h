/* Where a source's keys come from. It is chosen once, and then asked whenever keys are needed. */
#pragma once

#include "store/aws/config.h"
#include "store/aws/credentials.h"
#include "store/aws/endpoint.h"

typedef enum {
    PROVIDER_ENVIRONMENT,
    PROVIDER_FILE,
    PROVIDER_PROCESS,
    PROVIDER_ROLE,
    PROVIDER_WEB_IDENTITY,
    PROVIDER_CONTAINER,
    PROVIDER_INSTANCE,
} ProviderKind;

/* Immutable. Paths are absolute, and a field that its kind does not need is NULL. */
typedef struct Provider Provider;
struct Provider {
    ProviderKind kind;
    char *origin; /* For messages: what the user can check. */
    char *url;    /* The only address that it asks. */
    char *path; /* Of the file with the keys or a token, or of the folder that a process runs in. */
    struct {
        AwsFile kind;
        char *profile;
    } file;
    struct {
        char **argv;
        double timeout;
    } process;
    struct {
        char *form; /* Encoded, and complete but for a web identity's token. */
        char *region;
        char *ca_bundle;
        Provider *signer; /* Whose keys assume the role. */
    } sts;
};

/* What the choice depends on, besides the environment. */
typedef struct {
    const AwsConfig *config;
    bool on_aws; /* The S3 endpoint is AWS's own. */
    const char *region;
    const char *ca_bundle; /* May be NULL. */
    double timeout;
} ProviderSetting;

/* Walks AWS's standard chain. It sends nothing, runs nothing and opens no file. */
Provider *provider_choose(const ProviderSetting *setting, GError **error);
void provider_free(Provider *provider);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Provider, provider_free)

/* What to do when the chain has nothing. */
#define NO_CREDENTIALS_REMEDY                                                                      \
    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, name a profile with --s3-profile, or use "   \
    "--no-sign-request for a public bucket"

/* One attempt to get fresh keys. */
Credentials *provider_fetch(const Provider *provider, Attempt *attempt, GError **error);

/* The region of the instance whose keys it gives, after one try; else NULL. */
char *provider_ask_region(const Provider *provider);

/* Its parts that have files of their own. */
Credentials *provider_run_process(const Provider *provider, Attempt *attempt, GError **error);
Credentials *provider_ask_sts(const Provider *provider, Attempt *attempt, GError **error);

/* The token in provider->path, read anew because such files are rotated. */
char *provider_read_token(const Provider *provider, Attempt *attempt, GError **error);
