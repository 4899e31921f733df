#include "base/secret.h"

#include <criterion/criterion.h>
#include <glib.h>

Test(secret, is_hidden_however_the_address_is_mistyped)
{
    const char *texts[] = {"https://me:hunter2@host/f",
                           "https://hunter2@host/f",
                           "https:/me:hunter2@host/f",
                           "https//me:hunter2@host/f",
                           "https;//me:hunter2@host/f",
                           "https:me:hunter2@host/f",
                           "//me:hunter2@host/f",
                           "me:hunter2@host/f",
                           "name=me:hunter2@host/f",
                           "https://me:1/hunter2@host/f",
                           "https://me:a@hunter2@host/f",
                           "https://me:a hunter2#?@host/f",
                           "-osource=a=http://a:b@one/f,source=http://me:hunter2@two/f",
                           "s3://id:a/hunter2@bucket",
                           "webhdfs://me:hunter2@host:1/a",
                           "https:/host/f?signature=hunter2",
                           "host.org/f?signature=hunter2"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autofree char *text = g_strdup(texts[i]);
        secret_hide(text);
        cr_expect_null(strstr(text, "hunter2"), "%s", text);
    }
}

Test(secret, what_is_none_stays)
{
    const char *texts[] = {"s3://profile=a+endpoint=https://host:9000@bucket/a@b",
                           "webhdfs://me@host:9870/a@b",
                           "https://host/a@b",
                           "/mnt/12:30/@latest",
                           "12:30/@latest",
                           "--pattern=step-(\\d+)(\\.pt)?"};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        g_autofree char *text = g_strdup(texts[i]);
        secret_hide(text);
        cr_expect_str_eq(text, texts[i]);
    }
}
