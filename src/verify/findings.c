#include "verify/findings.h"

static void finding_clear(void *data)
{
    const Finding *finding = data;
    g_free(finding->path);
    g_free(finding->tensor);
    g_free(finding->cause);
}

void verification_init(Verification *verification, Cache *cache, CancelToken *cancel,
                       _Atomic uint64_t *done)
{
    *verification = (Verification){
        .cache = cache,
        .cancel = cancel,
        .done = done,
        .findings = g_array_new(FALSE, FALSE, sizeof(Finding)),
        .errors = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    g_array_set_clear_func(verification->findings, finding_clear);
    g_mutex_init(&verification->lock);
}

void verification_clear(Verification *verification)
{
    g_array_unref(verification->findings);
    g_hash_table_unref(verification->errors);
    g_mutex_clear(&verification->lock);
}

bool verification_is_over(Verification *verification)
{
    return verification->has_failed || cancel_token_is_cancelled(verification->cancel);
}

void finding_add(const Subject *subject, FindingKind kind, const char *tensor, const char *cause)
{
    Verification *verification = subject->verification;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&verification->lock);
    if (verification->counts[kind]++ >= FINDINGS_KEPT)
        return;
    Finding finding = {kind, g_strdup(subject->path), g_strdup(tensor ? tensor : subject->item),
                       g_strdup(cause)};
    g_array_append_val(verification->findings, finding);
}

static FindingKind kind_of(const GError *error)
{
    return error_is(error, CKPT_ERROR_INCOMPLETE) ? FINDING_INCOMPLETE
           : error_is(error, CKPT_ERROR_FORMAT)   ? FINDING_DAMAGED
           : error_is_permanent(error)            ? FINDING_UNCHECKED
           : error_is(error, CKPT_ERROR_DENIED)   ? FINDING_DENIED
                                                  : FINDING_UNREADABLE;
}

static bool is_new(Verification *verification, const char *message)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&verification->lock);
    return g_hash_table_size(verification->errors) < FINDINGS_KEPT * FINDING_KINDS
               ? g_hash_table_add(verification->errors, g_strdup(message))
               : !g_hash_table_contains(verification->errors, message);
}

bool finding_add_error(const Subject *subject, const char *tensor, const GError *error)
{
    Verification *verification = subject->verification;
    FindingKind kind = kind_of(error);
    if (verification_is_over(verification) || !is_new(verification, error->message))
        return false;
    const char *cause = error->message;
    if (subject->address && g_str_has_prefix(cause, subject->address)) {
        const char *rest = cause + strlen(subject->address);
        cause = g_str_has_prefix(rest, ": ") ? rest + 2 : *rest == '/' ? rest + 1 : cause;
    }
    finding_add(subject, kind, tensor, cause);
    if (error_is(error, CKPT_ERROR_IO))
        verification->has_failed = true;
    return false;
}
