#include "store/aws/home.h"

#include "base/text.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static char *home;

void aws_home_set(const char *variables)
{
    g_auto(GStrv) names = g_listenv();
    for (char **name = names; *name; name++)
        if (g_str_has_prefix(*name, "AWS_") || text_has_suffix(*name, "_proxy"))
            g_unsetenv(*name);
    g_auto(GStrv) settings = g_strsplit(variables, " ", -1);
    for (char **setting = settings; *setting; setting++) {
        g_auto(GStrv) parts = g_strsplit(*setting, "=", 2);
        g_setenv(parts[0], parts[1], TRUE);
    }
}

void aws_home_enter(void)
{
    home = g_dir_make_tmp("ckptfs-home-XXXXXX", NULL);
    cr_assert(home && chdir(home) == 0 && mkdir(".aws", 0700) == 0);
    g_setenv("HOME", home, TRUE);
    aws_home_set("AWS_EC2_METADATA_DISABLED=true AWS_ENDPOINT_URL_STS=http://127.0.0.1:1");
}

static int remove_one(const char *path, G_GNUC_UNUSED const struct stat *status,
                      G_GNUC_UNUSED int type, G_GNUC_UNUSED struct FTW *place)
{
    return remove(path);
}

void aws_home_leave(void)
{
    nftw(home, remove_one, 4, FTW_DEPTH | FTW_PHYS);
    g_free(home);
}

void aws_home_write(const char *name, const char *text)
{
    g_autofree char *path = g_build_filename(home, name, NULL);
    cr_assert(g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600, NULL));
}
