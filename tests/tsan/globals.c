/* Functions that keep tables of their own for the whole process, under GLib's own locks. */
#include "wrap.h"

#define SELF_LOCKED(type, name, arguments, ...)                                                    \
    WRAP(type, name, __VA_ARGS__)                                                                  \
    {                                                                                              \
        type result;                                                                               \
        UNSEEN(result = REAL(name) arguments);                                                     \
        return result;                                                                             \
    }

SELF_LOCKED(const char *, g_intern_string, (text), const char *text)
SELF_LOCKED(GQuark, g_quark_from_static_string, (text), const char *text)
SELF_LOCKED(const char *, g_strerror, (number), int number)
SELF_LOCKED(GTimeZone *, g_time_zone_new_local, (), void)

/* The first GError and the first GVariant each make a lock, handed on by an unseen atomic. */
__attribute__((constructor)) static void make_first_values(void)
{
    g_error_free(g_error_new_literal(G_FILE_ERROR, G_FILE_ERROR_FAILED, "first"));
    g_variant_unref(g_variant_new("(ii)", 0, 0));
}
