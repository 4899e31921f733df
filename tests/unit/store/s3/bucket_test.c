/* Only works addresses out; nothing is sent. */
#include "store/aws/home.h"
#include "store/s3/bucket.h"

#include <criterion/criterion.h>

TestSuite(s3_bucket, .init = aws_home_enter, .fini = aws_home_leave);

static void assert_address(const char *location, StoreOptions options, const char *expected)
{
    options.s3.no_sign_request = true;
    g_autoptr(S3Source) source = s3_source_parse(location, NULL);
    g_autoptr(S3Bucket) bucket = source ? s3_bucket_new(source, &options, NULL) : NULL;
    g_autoptr(AwsEndpoint) at = bucket ? s3_bucket_address(bucket, bucket->region) : NULL;
    g_autofree char *url =
        at ? g_strconcat(at->scheme, "://", at->authority, at->path, NULL) : NULL;
    cr_expect_eq(g_strcmp0(url, expected), 0, "%s is at %s, not %s", location, url, expected);
}

Test(s3_bucket, is_addressed_by_host_on_aws_or_on_request_if_its_name_allows)
{
    const char *cases[][2] = {
        {"bkt", "https://bkt.s3.eu-west-1.amazonaws.com"},
        {"a.b", "https://s3.eu-west-1.amazonaws.com/a.b"},
        {"Old_Name", "https://s3.eu-west-1.amazonaws.com/Old_Name"},
        {"Old", "https://s3.eu-west-1.amazonaws.com/Old"},
        {"addressing=path@bkt", "https://s3.eu-west-1.amazonaws.com/bkt"},
        {"region=cn-north-1@bkt", "https://bkt.s3.cn-north-1.amazonaws.com.cn"},
        {"region=eusc-de-east-1@bkt", "https://bkt.s3.eusc-de-east-1.amazonaws.eu"},
        {"endpoint=https://s3.amazonaws.com@bkt", "https://bkt.s3.eu-west-1.amazonaws.com"},
        {"endpoint=https://s3.us-west-2.amazonaws.com@bkt",
         "https://bkt.s3.us-west-2.amazonaws.com"},
        {"endpoint=HTTP://Host:80/gate/@bkt", "http://host/gate/bkt"},
        {"endpoint=http://host:9000+addressing=virtual@a.b", "http://a.b.host:9000"},
        {"endpoint=https://[::1]:9000+addressing=virtual@bkt", "https://[::1]:9000/bkt"},
        {"endpoint=127.0.0.1:9000@bkt", NULL},
        {"endpoint=http://user:password%40host@bkt", NULL},
        {"addressing=host@bkt", NULL},
        {"region=a.example/@bkt", NULL},
        {"ca-bundle=missing.pem@bkt", NULL},
    };
    g_setenv("AWS_DEFAULT_REGION", "eu-west-1", TRUE);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_address(cases[i][0], (StoreOptions){0}, cases[i][1]);
}

Test(s3_bucket, fips_and_ipv6_have_addresses_of_their_own)
{
    g_setenv("AWS_USE_FIPS_ENDPOINT", "True", TRUE);
    assert_address("b", (StoreOptions){0}, "https://b.s3-fips.us-east-1.amazonaws.com");
    aws_home_write(".aws/config", "[default]\nuse_dualstack_endpoint = true\n");
    assert_address("b", (StoreOptions){0}, "https://b.s3-fips.dualstack.us-east-1.amazonaws.com");
}

Test(s3_bucket, the_setting_nearest_to_the_source_wins)
{
    aws_home_write(".aws/credentials", "[lab]\naws_access_key_id = a\naws_secret_access_key = b\n");
    aws_home_write(".aws/config", "[default]\nendpoint_url = http://default\n"
                                  "[profile lab]\nendpoint_url = http://all\nservices = x\n"
                                  "[services x]\ns3 =\n  endpoint_url = http://lab\n");
    StoreOptions none = {0}, option = {.s3.endpoint = "http://option"}, lab = {.s3.profile = "lab"};
    assert_address("b", none, "http://default/b");
    assert_address("b", lab, "http://lab/b");
    g_setenv("AWS_ENDPOINT_URL", "http://variable", TRUE);
    assert_address("b", lab, "http://variable/b");
    g_setenv("AWS_ENDPOINT_URL_S3", "http://s3", TRUE);
    assert_address("b", none, "http://s3/b");
    assert_address("b", option, "http://option/b");
    assert_address("profile=lab@b", option, "http://lab/b");
    assert_address("profile=lab+endpoint=http://own@b", option, "http://own/b");
    g_setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true", TRUE);
    assert_address("b", none, "https://b.s3.us-east-1.amazonaws.com");
    assert_address("b", option, "http://option/b");
}

Test(s3_bucket, only_s3_s_own_hosts_count_as_aws)
{
    const char *own[] = {"http://s3.amazonaws.com",
                         "https://s3-fips.dualstack.us-east-1.amazonaws.com",
                         "https://bucket.vpce-1a.s3.us-gov-west-1.vpce.amazonaws.com", NULL};
    const char *others[] = {"https://s3.amazonaws.com.example", "https://s3.notamazonaws.com",
                            "https://s3-1.us-east-1.elb.amazonaws.com", "http://127.0.0.1", NULL};
    for (const char **url = own; *url; url++) {
        g_autoptr(AwsEndpoint) endpoint = aws_endpoint_parse(*url, "", NULL);
        cr_expect(aws_endpoint_is_aws_s3(endpoint), "%s", *url);
    }
    for (const char **url = others; *url; url++) {
        g_autoptr(AwsEndpoint) endpoint = aws_endpoint_parse(*url, "", NULL);
        cr_expect_not(aws_endpoint_is_aws_s3(endpoint), "%s", *url);
    }
}

Test(s3_bucket, no_character_of_a_key_is_taken_for_a_setting)
{
    g_autoptr(S3Source) plain = s3_source_parse("bkt/profile=x+y@z?%41//", NULL);
    cr_assert_null(plain->own.profile);
    cr_assert_str_eq(plain->path, "/profile=x+y@z?%41");
    g_autoptr(S3Source) set = s3_source_parse("profile=me%40lab+no_sign_request@bkt/a=b@c", NULL);
    cr_assert_str_eq(set->own.profile, "me@lab");
    cr_assert(set->own.no_sign_request);
    cr_assert_str_eq(set->bucket, "bkt");
    cr_assert_str_eq(set->path, "/a=b@c");
}

Test(s3_bucket, a_misspelt_source_is_refused_and_not_quoted)
{
    const char *wrong[] = {"",
                           "id:hunter2@bkt",
                           "id:hunter2/x@bkt",
                           "profile=hunter2",
                           "profile=@bkt",
                           "profile=%zz@bkt",
                           "region=a+region=b@bkt",
                           "profile=a@",
                           "bkt?profile=a"};
    for (size_t i = 0; i < G_N_ELEMENTS(wrong); i++) {
        g_autoptr(GError) error = NULL;
        cr_assert_null(s3_source_parse(wrong[i], &error), "%s", wrong[i]);
        cr_assert_null(strstr(error->message, "hunter2"));
    }
}
