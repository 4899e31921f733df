/* AWS keys, from the first provider that has any. */
#pragma once

#include "base/error.h"

typedef struct {
    char *key_id;
    char *secret;
    char *token;        /* NULL unless the keys are temporary. */
    const char *origin; /* Where the user can correct them. */
} Credentials;

/* Asked before every attempt, so that a provider may renew its keys. Any thread may call. */
Credentials *credentials_get(GError **error);
void credentials_free(Credentials *credentials);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Credentials, credentials_free)

/* A copy of an environment variable without surrounding space; NULL if it is unset or blank. */
char *aws_setting(const char *variable);
