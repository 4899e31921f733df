#include "base/error.h"

#include <errno.h>

/* G_DEFINE_QUARK() would let threads race to fill in the same plain variable. */
static GQuark find_quark(gsize *known, const char *name)
{
    if (g_once_init_enter(known))
        g_once_init_leave(known, g_quark_from_static_string(name));
    return (GQuark)*known;
}

GQuark ckpt_error_quark(void)
{
    static gsize known;
    return find_quark(&known, "ckptfs_error");
}

GQuark errno_error_quark(void)
{
    static gsize known;
    return find_quark(&known, "ckptfs_errno");
}

void error_set_errno(GError **error, int number, const char *name)
{
    CkptError code = CKPT_ERROR_IO;
    if (number == ENOENT || number == ENOTDIR || number == ESTALE)
        code = CKPT_ERROR_STALE;
    else if (number == EACCES || number == EPERM)
        code = CKPT_ERROR_DENIED;
    g_set_error(error, CKPT_ERROR, code, "%s: %s", name, g_strerror(number));
}

bool error_is(const GError *error, CkptError code)
{
    return g_error_matches(error, CKPT_ERROR, (int)code);
}

bool error_is_permanent(const GError *error)
{
    return error && error->domain == CKPT_ERROR && error->code <= CKPT_ERROR_LIMIT;
}

bool error_ignore_permanent(GError **to, GError **from)
{
    if (*from && !error_is_permanent(*from))
        return error_propagate(to, from);
    g_clear_error(from);
    return true;
}

int error_to_errno(const GError *error)
{
    if (error && error->domain == ERRNO_ERROR)
        return error->code;
    if (error_is(error, CKPT_ERROR_ABSENT))
        return ENOENT;
    if (error_is(error, CKPT_ERROR_DENIED))
        return EACCES;
    if (error_is(error, CKPT_ERROR_STALE))
        return ESTALE;
    return EIO;
}
