#include "store/aws/home.h"
#include "store/hdfs/hadoop_conf.h"

#include <criterion/criterion.h>
#include <sys/stat.h>

static void enter(void)
{
    aws_home_enter();
    g_setenv("HADOOP_CONF_DIR", ".", TRUE);
}

TestSuite(hadoop_conf, .init = enter, .fini = aws_home_leave);

#define SITE(body)                                                                                 \
    "<configuration xmlns:xi='http://www.w3.org/2001/XInclude'>" body "</configuration>"
#define SET(name, value) "<property><name>" name "</name><value>" value "</value></property>"

static void assert_value(const char *key, const char *want)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(HadoopConf) conf = hadoop_conf_load(&error);
    cr_assert_not_null(conf, "%s", error->message);
    g_autofree char *value = hadoop_conf_get(conf, key);
    cr_assert_eq(g_strcmp0(value, want), 0, "%s is %s", key, value ? value : "unset");
}

static void assert_refused(const char *words)
{
    g_autoptr(GError) error = NULL;
    cr_assert_null(hadoop_conf_load(&error), "%s", words);
    cr_assert(error_is(error, CKPT_ERROR_USAGE) && strstr(error->message, words), "%s",
              error->message);
}

Test(hadoop_conf, reads_the_same_however_it_was_saved)
{
    const char *texts[] = {
        SITE(SET("a", "x&amp;y")),
        SITE("<property name='a' value='x&amp;y'/>"),
        SITE("<property><value><![CDATA[x&y]]></value><description>no</description>"
             "<name>a</name></property><!-- " SET("a", "no") " -->"),
        "\xef\xbb\xbf<?xml version='1.0'?>\r\n<?xml-stylesheet href='configuration.xsl'?>\r\n" SITE(
            SET("\r\n a ", "\r\n\tx&amp;y\r\n")) "\r\n",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        aws_home_write("core-site.xml", texts[i]);
        assert_value("a", "x&y");
    }
}

Test(hadoop_conf, later_properties_win_unless_the_earlier_is_final)
{
    aws_home_write("core-site.xml",
                   SITE(SET("a", "1") SET("c", "1") "<property><name>b</name><value>1</value>"
                                                    "<final>true</final></property>"));
    aws_home_write("hdfs-site.xml", SITE(SET("a", "2") SET("b", "2") SET("c", "")));
    assert_value("a", "2");
    assert_value("b", "1");
    assert_value("c", NULL);
    assert_value("d", NULL);
}

Test(hadoop_conf, expands_properties_and_variables)
{
    const char *cases[][2] = {
        {"${host}:${port}", "nn:1"},   {"${${pointer}}", "nn"},        {"${env.FULL}", "yes"},
        {"${env.FULL:-no}", "yes"},    {"${env.EMPTY:-else}", "else"}, {"a${env.EMPTY-else}", "a"},
        {"${env.UNSET-else}", "else"}, {"${unset}", "${unset}"},       {"${a}", "${a}"},
        {"${host", "${host"},
    };
    aws_home_set("FULL=yes EMPTY=");
    aws_home_write("core-site.xml",
                   SITE(SET("host", "nn") SET("port", "1") SET("pointer", "host")));
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = g_strdup_printf(SITE(SET("a", "%s")), cases[i][0]);
        aws_home_write("hdfs-site.xml", text);
        assert_value("a", cases[i][1]);
    }
}

Test(hadoop_conf, a_fallback_stands_in_only_for_a_missing_include)
{
    aws_home_write("hdfs-site.xml",
                   SITE("<xi:include href='more.xml'><xi:fallback>" SET(
                       "a", "fallback") "</xi:fallback></xi:include>" SET("b", "2")));
    assert_value("a", "fallback");
    aws_home_write("more.xml", SITE(SET("a", "included") SET("b", "1")));
    assert_value("a", "included");
    assert_value("b", "2");
}

Test(hadoop_conf, is_found_under_hadoop_home)
{
    cr_assert_eq(g_mkdir_with_parents("etc/hadoop", 0700), 0);
    aws_home_write("etc/hadoop/core-site.xml", SITE(SET("a", "1")));
    aws_home_set("HADOOP_CONF_DIR= HADOOP_HOME=.");
    assert_value("a", "1");
}

Test(hadoop_conf, bad_settings_are_refused_with_the_cause)
{
    const char *cases[][2] = {
        {"<configuration>\n<property>\n</configuration>", "hdfs-site.xml: line 3"},
        {"", "hdfs-site.xml: line 1"},
        {SITE("<xi:include href='absent.xml'/>"), "absent.xml, which is missing"},
        {SITE("<xi:include href='hdfs-site.xml'/>"), "includes itself"},
        {SITE("<xi:include href='pipe'/>"), "pipe: is not a file"},
    };
    cr_assert_eq(mkfifo("pipe", 0600), 0);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        aws_home_write("hdfs-site.xml", cases[i][0]);
        assert_refused(cases[i][1]);
    }
    aws_home_set("HADOOP_CONF_DIR=absent");
    assert_refused("HADOOP_CONF_DIR=absent is not a folder");
}
