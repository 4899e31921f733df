#include "store/aws/credentials_cache.h"

#include "base/log.h"

#define RENEW_AHEAD (15 * G_TIME_SPAN_MINUTE)
/* A provider that fails, or whose keys are refused, is left alone for this long. */
#define REST G_TIME_SPAN_SECOND
/* The same after a failure while the old keys still work. */
#define LONG_REST (30 * G_TIME_SPAN_SECOND)
#define WAIT_SLICE (50 * G_TIME_SPAN_MILLISECOND)

struct CredentialsCache {
    Provider *provider; /* Never changes. */
    GMutex lock;        /* Guards the rest. It is not held while the provider is asked. */
    GCond renewed;
    bool renewing;
    Credentials *keys;   /* NULL until the provider has once given some. */
    bool refused;        /* The store has turned them down. */
    gint64 renew_at;     /* Real time, which goes on while the machine sleeps. */
    gint64 resting_till; /* Monotonic time. */
    GError *failure;     /* Of the last renewal. */
    Attempt outcome;     /* Likewise. */
};

CredentialsCache *credentials_cache_new(Provider *provider)
{
    CredentialsCache *keyring = g_new0(CredentialsCache, 1);
    keyring->provider = provider;
    g_mutex_init(&keyring->lock);
    g_cond_init(&keyring->renewed);
    return keyring;
}

void credentials_cache_free(CredentialsCache *keyring)
{
    provider_free(keyring->provider);
    g_clear_pointer(&keyring->keys, credentials_unref);
    g_clear_error(&keyring->failure);
    g_mutex_clear(&keyring->lock);
    g_cond_clear(&keyring->renewed);
    g_free(keyring);
}

const char *credentials_cache_origin(const CredentialsCache *keyring)
{
    return keyring->provider->origin;
}

static bool has_working_keys(const CredentialsCache *keyring)
{
    const Credentials *keys = keyring->keys;
    return keys && !keyring->refused && (!keys->expires || g_get_real_time() < keys->expires);
}

static bool is_due(const CredentialsCache *keyring)
{
    return g_get_monotonic_time() >= keyring->resting_till &&
           (!has_working_keys(keyring) || g_get_real_time() >= keyring->renew_at);
}

/* Keys that look expired are still tried, since it is the store's clock that counts. */
static void adopt(CredentialsCache *keyring, Credentials *keys)
{
    gint64 left = keys->expires - g_get_real_time();
    keyring->renew_at = keys->expires ? keys->expires - MIN(RENEW_AHEAD, left / 2) : G_MAXINT64;
    if (keyring->refused || (keys->expires && left < REST))
        keyring->resting_till = g_get_monotonic_time() + REST;
    g_clear_pointer(&keyring->keys, credentials_unref);
    keyring->keys = keys;
    keyring->refused = false;
}

static void note_failure(CredentialsCache *keyring)
{
    const Attempt *outcome = &keyring->outcome;
    keyring->resting_till = g_get_monotonic_time() + REST;
    if (has_working_keys(keyring)) {
        gint64 now = g_get_real_time();
        keyring->renew_at = now + MIN(LONG_REST, (keyring->keys->expires - now) / 2);
        log_warning("cannot renew the S3 keys, which still work: %s", keyring->failure->message);
    } else if (!keyring->keys && keyring->provider->kind == PROVIDER_INSTANCE &&
               (outcome->unreachable || outcome->stalled || outcome->permanent)) {
        g_autoptr(GError) cause = g_steal_pointer(&keyring->failure);
        g_set_error(&keyring->failure, CKPT_ERROR, CKPT_ERROR_DENIED,
                    "no S3 credentials (%s); " NO_CREDENTIALS_REMEDY, cause->message);
    }
}

/* The renewal is everyone's, so it does not end when its own caller loses interest. */
static void renew(CredentialsCache *keyring, gint64 stall_timeout)
{
    Attempt outcome = {.stall_timeout = stall_timeout};
    GError *failure = NULL;
    keyring->renewing = true;
    g_mutex_unlock(&keyring->lock);
    Credentials *keys = provider_fetch(keyring->provider, &outcome, &failure);
    g_mutex_lock(&keyring->lock);
    keyring->renewing = false;
    g_clear_error(&keyring->failure);
    keyring->failure = failure;
    keyring->outcome = outcome;
    if (keys)
        adopt(keyring, keys);
    else
        note_failure(keyring);
    g_cond_broadcast(&keyring->renewed);
}

/* A refusal is final only once the provider has been asked again, so it sits out a rest. */
static bool must_wait(const CredentialsCache *keyring, const Credentials *refused)
{
    if (keyring->renewing)
        return !has_working_keys(keyring);
    return refused && refused == keyring->keys && !keyring->failure && !is_due(keyring);
}

Credentials *credentials_cache_get(CredentialsCache *keyring, const Credentials *refused,
                                   Attempt *attempt, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&keyring->lock);
    if (refused && refused == keyring->keys)
        keyring->refused = true;
    while (must_wait(keyring, refused)) {
        if (!attempt_is_wanted(attempt, error))
            return NULL;
        g_cond_wait_until(&keyring->renewed, &keyring->lock, g_get_monotonic_time() + WAIT_SLICE);
    }
    if (!keyring->renewing && is_due(keyring))
        renew(keyring, attempt->stall_timeout);
    if (has_working_keys(keyring) || !keyring->failure)
        return credentials_ref(keyring->keys);
    /* A provider that has worked before is set up rightly, and may well work again. */
    attempt->permanent = keyring->outcome.permanent && !keyring->keys;
    attempt->stalled = keyring->outcome.stalled;
    g_propagate_error(error, g_error_copy(keyring->failure));
    return NULL;
}
