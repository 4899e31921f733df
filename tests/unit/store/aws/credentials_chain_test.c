/* Only the choice is made here. No provider is asked, so nothing is sent. */
#include "store/aws/credentials_provider.h"
#include "store/aws/home.h"

#include <criterion/criterion.h>

#define KEYS "AWS_ACCESS_KEY_ID=id AWS_SECRET_ACCESS_KEY=secret"
#define WEB "AWS_WEB_IDENTITY_TOKEN_FILE=token AWS_ROLE_ARN=arn"
#define FULL "AWS_CONTAINER_CREDENTIALS_FULL_URI="
#define MOCK "AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:1/"
#define STORED "aws_access_key_id = id\naws_secret_access_key = secret\n"
#define ROLE "[default]\nrole_arn = arn\n"
#define STS "https://sts.eu-west-1.amazonaws.com/"

TestSuite(chain, .init = aws_home_enter, .fini = aws_home_leave);

typedef struct {
    const char *variables, *config;
    const char *expected; /* As describe() has it, or "!" and a part of the error. */
} Case;

static char *describe(const Provider *provider)
{
    static const char *const kinds[] = {"environment", "file",      "process", "role",
                                        "web",         "container", "instance"};
    GString *text = g_string_new(NULL);
    for (; provider; provider = provider->sts.signer)
        g_string_append_printf(text, "%s%s%s%s", text->len ? " < " : "", kinds[provider->kind],
                               provider->url ? " " : "", provider->url ? provider->url : "");
    return g_string_free(text, FALSE);
}

static void check(const Case *cases, const char *profile, bool on_aws)
{
    for (const Case *each = cases; each->expected; each++) {
        aws_home_set(each->variables);
        aws_home_write(".aws/config", each->config);
        g_autoptr(GError) error = NULL;
        g_autoptr(AwsConfig) config = aws_config_load(
            profile, profile ? AWS_CHOSEN_BY_OPTION : AWS_CHOSEN_BY_ENVIRONMENT, &error);
        ProviderSetting setting = {.config = config, .on_aws = on_aws, .region = "eu-west-1"};
        g_autoptr(Provider) provider = config ? provider_choose(&setting, &error) : NULL;
        g_autofree char *found = provider ? describe(provider) : g_strdup(error->message);
        bool agrees = *each->expected == '!' ? !provider && strstr(found, each->expected + 1)
                                             : g_str_equal(found, each->expected);
        cr_expect(agrees, "%s\n%s\ngives %s", each->variables, each->config, found);
    }
}

Test(chain, the_order_is_the_standard_one)
{
    check((Case[]){{KEYS " " WEB, ROLE "source_profile = default\n" STORED, "environment"},
                   {WEB, ROLE "source_profile = default\n" STORED, "role " STS " < file"},
                   {WEB, "[default]\n" STORED, "web " STS},
                   {"", "[default]\ncredential_process = get\n" STORED, "process"},
                   {FULL "http://localhost/", "[default]\n" STORED, "file"},
                   {FULL "http://localhost/ " MOCK, "", "container http://localhost/"},
                   {"AWS_PROFILE=lab", "[profile lab]\n" STORED, "file"},
                   {0}},
          NULL, true);
    aws_home_write(".aws/credentials", "[lab]\n" STORED);
    check((Case[]){{KEYS " " WEB, "[profile lab]\ncredential_process = get\n", "file"}, {0}}, "lab",
          true);
}

Test(chain, the_instance_is_asked_only_for_aws_or_at_a_named_address)
{
    check((Case[]){{"", "", "instance http://169.254.169.254"},
                   {"AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE=IPv6", "",
                    "instance http://[fd00:ec2::254]"},
                   {MOCK, "", "instance http://127.0.0.1:1"},
                   {"AWS_EC2_METADATA_DISABLED=True", "", "!no S3 credentials"},
                   {"AWS_EC2_METADATA_DISABLED=true " MOCK, "", "!no S3 credentials"},
                   {"AWS_EC2_METADATA_DISABLED=true",
                    ROLE "credential_source = Ec2InstanceMetadata\n", "!none to be had"},
                   {0}},
          NULL, true);
    check((Case[]){{"", "", "!no S3 credentials"},
                   {"", "[default]\nec2_metadata_service_endpoint = http://127.0.0.1:1\n",
                    "!no S3 credentials"},
                   {"", ROLE "credential_source = Ec2InstanceMetadata\n", "!none to be had"},
                   {MOCK, "", "instance http://127.0.0.1:1"},
                   {0}},
          NULL, false);
}

Test(chain, a_container_s_service_is_local_or_secure)
{
    check((Case[]){{"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=/v2/x", "",
                    "container http://169.254.170.2/v2/x"},
                   {"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=.example/x", "",
                    "container http://169.254.170.2/.example/x"},
                   {FULL "http://169.254.170.23/v1", "", "container http://169.254.170.23/v1"},
                   {FULL "http://[fd00:ec2::23]/v1", "", "container http://[fd00:ec2::23]/v1"},
                   {FULL "https://keys.example/?a=b", "", "container https://keys.example/?a=b"},
                   {FULL "http://keys.example/", "", "!must be https"},
                   {FULL "http://127.0.0.1.example/", "", "!must be https"},
                   {FULL "http://127.0.0.1@keys.example/", "", "!must be https"},
                   {0}},
          NULL, false);
}

Test(chain, sts_has_an_endpoint_of_its_own)
{
    check(
        (Case[]){{WEB " AWS_ENDPOINT_URL_S3=http://s3", "", "web " STS},
                 {WEB " AWS_ENDPOINT_URL=http://all", "", "web http://all/"},
                 {WEB " AWS_ENDPOINT_URL=http://all AWS_ENDPOINT_URL_STS=http://sts", "",
                  "web http://sts/"},
                 {WEB, "[default]\nendpoint_url = http://all\n", "web http://all/"},
                 {WEB, "[default]\nservices = x\n[services x]\nsts =\n endpoint_url = http://sts\n",
                  "web http://sts/"},
                 {0}},
        NULL, false);
}

Test(chain, roles_lead_to_keys)
{
    check((Case[]){{"",
                    ROLE
                    "source_profile = a\n[profile a]\nrole_arn = b\nweb_identity_token_file = t\n",
                    "role " STS " < web " STS},
                   {"", ROLE "source_profile = default\ncredential_process = get\n",
                    "role " STS " < process"},
                   {KEYS, ROLE "credential_source = Environment\n", "role " STS " < environment"},
                   {0}},
          "default", true);
}

Test(chain, a_wrong_setup_is_explained_and_not_passed_over)
{
    check(
        (Case[]){{"AWS_ACCESS_KEY_ID=id", "", "!set AWS_SECRET_ACCESS_KEY"},
                 {"AWS_PROFILE=lab", "[lab]\n" STORED, "!add [profile lab]"},
                 {"AWS_WEB_IDENTITY_TOKEN_FILE=t", "", "!set AWS_ROLE_ARN"},
                 {"", "[default]\nsso_session = x\n",
                  "!credential_process = aws configure export-credentials --profile default"},
                 {"", ROLE "source_profile = a\n[profile a]\nsso_start_url = x\n", "!'a' uses SSO"},
                 {"", "[default]\nsso_role_name = x\n" STORED, "!uses SSO"},
                 {"", ROLE "source_profile = default\nmfa_serial = x\n" STORED, "!uses MFA"},
                 {"", ROLE, "!exactly one of"},
                 {"", ROLE "source_profile = a\n", "!no AWS profile 'a'"},
                 {"",
                  ROLE "source_profile = a\n[profile a]\nrole_arn = b\nsource_profile = default\n",
                  "!in a circle"},
                 {"", ROLE "credential_source = Ec2\n", "!write Environment"},
                 {"", "[default]\ncredential_process = 'get\n", "!check its quotes"},
                 {0}},
        NULL, true);
}
