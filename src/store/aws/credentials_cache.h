/*
 * Keeps a source's keys fresh. Any thread may call. One thread at a time renews them, while the
 * others go on with the old keys, or wait for it if those are of no more use.
 */
#pragma once

#include "store/aws/credentials_provider.h"

typedef struct CredentialsCache CredentialsCache;

/* Takes over `provider`, which is first asked when keys are first needed. */
CredentialsCache *credentials_cache_new(Provider *provider);
void credentials_cache_free(CredentialsCache *credentials);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CredentialsCache, credentials_cache_free)

/*
 * The keys to sign with, as part of an attempt. `refused` is NULL, or keys that the store has just
 * turned down; they come back if the provider has no others.
 */
Credentials *credentials_cache_get(CredentialsCache *credentials, const Credentials *refused,
                                   Attempt *attempt, GError **error);

/* Where the user can correct the keys. */
const char *credentials_cache_origin(const CredentialsCache *credentials);
