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
    CredentialsCache *credentials = g_new0(CredentialsCache, 1);
    credentials->provider = provider;
    g_mutex_init(&credentials->lock);
    g_cond_init(&credentials->renewed);
    return credentials;
}

void credentials_cache_free(CredentialsCache *credentials)
{
    provider_free(credentials->provider);
    g_clear_pointer(&credentials->keys, credentials_unref);
    g_clear_error(&credentials->failure);
    g_mutex_clear(&credentials->lock);
    g_cond_clear(&credentials->renewed);
    g_free(credentials);
}

const char *credentials_cache_origin(const CredentialsCache *credentials)
{
    return credentials->provider->origin;
}

static bool has_working_keys(const CredentialsCache *credentials)
{
    const Credentials *keys = credentials->keys;
    return keys && !credentials->refused && (!keys->expires || g_get_real_time() < keys->expires);
}

static bool is_due(const CredentialsCache *credentials)
{
    return g_get_monotonic_time() >= credentials->resting_till &&
           (!has_working_keys(credentials) || g_get_real_time() >= credentials->renew_at);
}

/* Keys that look expired are still tried, since it is the store's clock that counts. */
static void adopt(CredentialsCache *credentials, Credentials *keys)
{
    gint64 left = keys->expires - g_get_real_time();
    credentials->renew_at = keys->expires ? keys->expires - MIN(RENEW_AHEAD, left / 2) : G_MAXINT64;
    if (credentials->refused || (keys->expires && left < REST))
        credentials->resting_till = g_get_monotonic_time() + REST;
    g_clear_pointer(&credentials->keys, credentials_unref);
    credentials->keys = keys;
    credentials->refused = false;
}

static void note_failure(CredentialsCache *credentials)
{
    const Attempt *outcome = &credentials->outcome;
    credentials->resting_till = g_get_monotonic_time() + REST;
    if (has_working_keys(credentials)) {
        gint64 now = g_get_real_time();
        credentials->renew_at = now + MIN(LONG_REST, (credentials->keys->expires - now) / 2);
        log_warning("cannot renew the S3 keys, which still work: %s",
                    credentials->failure->message);
    } else if (!credentials->keys && credentials->provider->kind == PROVIDER_INSTANCE &&
               (outcome->unreachable || outcome->stalled || outcome->permanent)) {
        g_autoptr(GError) cause = g_steal_pointer(&credentials->failure);
        g_set_error(&credentials->failure, CKPT_ERROR, CKPT_ERROR_DENIED,
                    "no S3 credentials (%s); " NO_CREDENTIALS_REMEDY, cause->message);
    }
}

/* The renewal is everyone's, so it does not end when its own caller cancels. */
static void renew(CredentialsCache *credentials, gint64 stall_timeout)
{
    Attempt outcome = {.stall_timeout = stall_timeout};
    GError *failure = NULL;
    credentials->renewing = true;
    g_mutex_unlock(&credentials->lock);
    Credentials *keys = provider_fetch(credentials->provider, &outcome, &failure);
    g_mutex_lock(&credentials->lock);
    credentials->renewing = false;
    g_clear_error(&credentials->failure);
    credentials->failure = failure;
    credentials->outcome = outcome;
    if (keys)
        adopt(credentials, keys);
    else
        note_failure(credentials);
    g_cond_broadcast(&credentials->renewed);
}

/* A refusal is final only once the provider has been asked again, so it sits out a rest. */
static bool must_wait(const CredentialsCache *credentials, const Credentials *refused)
{
    if (credentials->renewing)
        return !has_working_keys(credentials);
    return refused && refused == credentials->keys && !credentials->failure && !is_due(credentials);
}

Credentials *credentials_cache_get(CredentialsCache *credentials, const Credentials *refused,
                                   Attempt *attempt, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&credentials->lock);
    if (refused && refused == credentials->keys)
        credentials->refused = true;
    while (must_wait(credentials, refused)) {
        if (!attempt_is_wanted(attempt, error))
            return NULL;
        g_cond_wait_until(&credentials->renewed, &credentials->lock,
                          g_get_monotonic_time() + WAIT_SLICE);
    }
    if (!credentials->renewing && is_due(credentials))
        renew(credentials, attempt->stall_timeout);
    if (has_working_keys(credentials) || !credentials->failure)
        return credentials_ref(credentials->keys);
    /* A provider that has worked before is set up rightly, and may well work again. */
    attempt->permanent = credentials->outcome.permanent && !credentials->keys;
    attempt->stalled = credentials->outcome.stalled;
    g_propagate_error(error, g_error_copy(credentials->failure));
    return NULL;
}
