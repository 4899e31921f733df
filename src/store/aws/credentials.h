/* One set of AWS keys. Immutable, so any thread may use it. */
#pragma once

#include "base/error.h"

typedef struct {
    char *key_id;
    char *secret;
    char *token;    /* NULL unless the keys are temporary. */
    gint64 expires; /* As g_get_real_time(); 0 if that is not known. */
} Credentials;

/* `expiration` is in ISO 8601. It and `token` may be NULL. Fails with IO, naming `origin`. */
Credentials *credentials_new(const char *origin, const char *key_id, const char *secret,
                             const char *token, const char *expiration, GError **error);
/* From what a process prints, or else from what a container's or an instance's service sends. */
Credentials *credentials_parse(const char *origin, const GString *json, bool of_process,
                               GError **error);
Credentials *credentials_ref(Credentials *credentials);
void credentials_unref(Credentials *credentials);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Credentials, credentials_unref)

bool credentials_equal(const Credentials *one, const Credentials *other);
