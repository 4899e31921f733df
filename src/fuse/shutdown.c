#include "fuse/shutdown.h"

#include "base/log.h"

#include <signal.h>

#define TAKEOVER_POLL (20 * G_TIME_SPAN_MILLISECOND)

static struct fuse_session *_Atomic running;
static _Atomic unsigned signals;

/* Supervisors unmount and then send one, which therefore must not be the second. */
static void on_signal(G_GNUC_UNUSED int number)
{
    struct fuse_session *session = running;
    if (session)
        fuse_session_exit(session);
    if (++signals > 1)
        context_stop_all();
}

void shutdown_set_session(struct fuse_session *session)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
    running = session;
    for (size_t i = 0; session && i < G_N_ELEMENTS(numbers); i++) {
        struct sigaction before;
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(numbers[i], &(struct sigaction){.sa_handler = on_signal}, NULL);
    }
}

typedef struct {
    LocalLayer *local;
    CancelToken *ended;
} Takeover;

static void *await_takeover(void *data)
{
    const Takeover *takeover = data;
    while (!cancel_token_is_cancelled(takeover->ended) && context_sleep(TAKEOVER_POLL)) {
        if (local_layer_state_is_wanted(takeover->local)) {
            log_info("a new mount takes over the uploads");
            context_stop_all();
        }
    }
    return NULL;
}

size_t shutdown_finish_uploads(Uploader *uploader, LocalLayer *local)
{
    Takeover takeover = {local, cancel_token_new()};
    local_layer_offer_state(local);
    GThread *thread = g_thread_new("takeover", await_takeover, &takeover);
    size_t left = uploader_finish(uploader, takeover.ended);
    cancel_token_cancel(takeover.ended);
    g_thread_join(thread);
    cancel_token_unref(takeover.ended);
    return left;
}
