#include "store/aws/config_file.h"
#include "store/aws/home.h"

#include <criterion/criterion.h>

TestSuite(aws_file, .init = aws_home_enter, .fini = aws_home_leave);

static const char clean[] = "# A comment\n"
                            "[profile my lab]\n"
                            "s3 =\n"
                            "  addressing_style = path\n"
                            "region = eu-west-1\n"
                            "aws_secret_access_key = a/b+c=#d\n"
                            "credential_process = \"/my bin/get\" --tag '#1'\n"
                            "endpoint_url = http://own\n"
                            "[services local]\n"
                            "sts =\n"
                            "  endpoint_url = http://sts\n";

static void assert_read(const char *text)
{
    const char *expected[][4] = {
        {"profile", "my lab", "addressing_style", "path"},
        {"profile", "my lab", "region", "eu-west-1"},
        {"profile", "my lab", "aws_secret_access_key", "a/b+c=#d"},
        {"profile", "my lab", "credential_process", "\"/my bin/get\" --tag '#1'"},
        {"profile", "my lab", "endpoint_url", "http://own"},
        {"services", "local", "sts.endpoint_url", "http://sts"},
    };
    aws_home_write("config", text);
    g_autoptr(GHashTable) values = aws_file_read("config", AWS_FILE_CONFIG, NULL);
    cr_assert_not_null(values, "%s", text);
    for (size_t i = 0; i < G_N_ELEMENTS(expected); i++) {
        const char *value = aws_file_get(values, expected[i][0], expected[i][1], expected[i][2]);
        cr_assert_eq(g_strcmp0(value, expected[i][3]), 0, "%s in\n%s", expected[i][2], text);
    }
}

Test(aws_file, reads_the_same_however_it_was_saved_or_typed)
{
    const char *changes[][2] = {
        {"\n", "\r\n"},
        {"\n", "\r"},
        {"\n", " \t\n\n"},
        {"\n", "\n   "},
        {"# A", "\xef\xbb\xbf# A"},
        {"# A", "; A"},
        {" = ", "="},
        {" = ", ": "},
        {" = ", " =\t "},
        {"region", " REGION"},
        {"\n  ", "\n"},
        {"eu-west-1", "\"eu-west-1\"  # Ireland"},
        {"[profile my lab]", "[ Profile  'my lab' ] ; ours"},
        {" --tag", "\n    --tag"},
    };
    assert_read(clean);
    for (size_t i = 0; i < G_N_ELEMENTS(changes); i++) {
        g_autoptr(GString) text = g_string_new(clean);
        cr_assert_gt(g_string_replace(text, changes[i][0], changes[i][1], 0), 0);
        assert_read(text->str);
    }
}

Test(aws_file, another_service_s_endpoint_is_not_the_profile_s)
{
    g_autoptr(GHashTable) values = aws_file_parse(
        "config", "[default]\nsqs =\n  endpoint_url = http://sqs\n", AWS_FILE_CONFIG, NULL);
    cr_assert_null(aws_file_get(values, "profile", "default", "endpoint_url"));
}

Test(aws_file, a_broken_line_is_named_and_not_quoted)
{
    const char *texts[] = {"[default]\r\nhunter2\r\n", "\n[hunter2\n", "\nkey = hunter2\n"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autoptr(GError) error = NULL;
        cr_assert_null(aws_file_parse("config", texts[i], AWS_FILE_CONFIG, &error));
        cr_assert(g_str_has_prefix(error->message, "config, line 2: "), "%s", error->message);
        cr_assert_null(strstr(error->message, "hunter2"));
    }
}

Test(aws_file, a_folder_or_a_huge_file_is_refused)
{
    g_autofree char *huge = g_strnfill((1 << 20) + 1, '#');
    aws_home_write("huge", huge);
    cr_assert_null(aws_file_read("huge", AWS_FILE_CONFIG, NULL));
    cr_assert_null(aws_file_read(".aws", AWS_FILE_CONFIG, NULL));
}

Test(aws_file, a_long_token_is_read_whole_and_a_pasted_space_is_named)
{
    g_autofree char *token = g_strnfill(20000, 't');
    g_autofree char *text = g_strconcat("[default]\naws_session_token = ", token, NULL);
    g_autoptr(GHashTable) values = aws_file_parse("config", text, AWS_FILE_CONFIG, NULL);
    cr_assert_str_eq(aws_file_get(values, "profile", "default", "aws_session_token"), token);
    g_autoptr(GError) error = NULL;
    cr_assert_null(aws_file_parse("config", "[default]\nregion =\u00a0x", AWS_FILE_CONFIG, &error));
    cr_assert_not_null(strstr(error->message, "line 2: has a non-breaking space"));
}
