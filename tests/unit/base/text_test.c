#include "base/json.h"
#include "base/text.h"

#include <criterion/criterion.h>
#include <math.h>

Test(text, a_name_cannot_forge_a_log_line)
{
    g_autofree char *safe = text_printable("caf\xc3\xa9\nerror: \x1b[0m\xff");
    cr_assert_str_eq(safe, "caf\xc3\xa9\\x0aerror: \\x1b[0m\\xff");
}

Test(text, a_byte_order_mark_is_dropped_and_utf16_is_named)
{
    g_autofree char *utf8 = text_decode("file", "\xef\xbb\xbfok", 5, NULL);
    cr_assert_str_eq(utf8, "ok");
    g_autoptr(GError) error = NULL;
    cr_assert_null(text_decode("file", "\xff\xfeo\0k\0", 6, &error));
    cr_assert_not_null(strstr(error->message, "UTF-16"));
}

Test(text, json_takes_nan_and_refuses_a_cut_or_overlong_document)
{
    const char text[] = "\xef\xbb\xbf{\"loss\": NaN}\r\n";
    g_autoptr(json_object) root = json_parse("state", text, strlen(text), NULL);
    double loss = 0;
    cr_assert(json_number(root, "loss", &loss) && isnan(loss));
    cr_assert_null(json_parse("state", text, 9, NULL));
    cr_assert_null(json_parse("state", "{} x", 4, NULL));
}
