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
