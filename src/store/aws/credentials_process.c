/* Runs a credential_process. Its arguments and all that it prints may be secret. */
#include "store/aws/credentials_provider.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define OUTPUT_LIMIT (1 << 20)
#define POLL_MILLISECONDS 20

typedef struct {
    GPid pid;
    struct pollfd pipe; /* Its fd is negative once the output has ended. */
    GString *output;
    bool has_exited;
    int status;
} Child;

/* False if nothing came in that time. */
static bool take_output(Child *child, int milliseconds)
{
    if (poll(&child->pipe, 1, milliseconds) <= 0)
        return false;
    char bytes[4096];
    ssize_t count = read(child->pipe.fd, bytes, sizeof bytes);
    if (count > 0) {
        g_string_append_len(child->output, bytes, count);
    } else if (count == 0 || errno != EINTR) {
        close(child->pipe.fd);
        child->pipe.fd = -1;
    }
    return true;
}

/* The end of the output is not waited for: the child may leave an agent behind that holds it. */
static bool await_exit(const Provider *provider, Child *child, const Attempt *attempt,
                       GError **error)
{
    gint64 started = g_get_monotonic_time();
    while (attempt_is_wanted(attempt, error)) {
        if (!child->has_exited)
            child->has_exited = waitpid(child->pid, &child->status, WNOHANG) != 0;
        if (!take_output(child, child->has_exited ? 0 : POLL_MILLISECONDS) && child->has_exited)
            return true;
        if (child->output->len > OUTPUT_LIMIT)
            return fail(error, CKPT_ERROR_IO, "%s prints more than 1 MiB; check it",
                        provider->origin);
        if ((double)(g_get_monotonic_time() - started) / G_TIME_SPAN_SECOND >
            provider->process.timeout)
            return fail(error, CKPT_ERROR_IO,
                        "%s did not finish in %g s; check it, or raise --timeout", provider->origin,
                        provider->process.timeout);
    }
    return false;
}

Credentials *provider_run_process(const Provider *provider, Attempt *attempt, GError **error)
{
    attempt->permanent = true;
    g_autoptr(GString) output = g_string_new(NULL);
    g_autoptr(GError) failure = NULL;
    Child child = {.pipe.events = POLLIN, .output = output};
    const char *folder = g_file_test(provider->path, G_FILE_TEST_IS_DIR) ? provider->path : NULL;
    GSpawnFlags flags =
        G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_STDERR_TO_DEV_NULL;
    if (!g_spawn_async_with_pipes(folder, provider->process.argv, NULL, flags, NULL, NULL,
                                  &child.pid, NULL, &child.pipe.fd, NULL, &failure))
        return fail_null(error, CKPT_ERROR_IO,
                         "%s cannot be run (%s); give the program's full path", provider->origin,
                         failure->code == G_SPAWN_ERROR_NOENT ? "not found" : "not executable");
    bool finished = await_exit(provider, &child, attempt, error);
    if (child.pipe.fd >= 0)
        close(child.pipe.fd);
    if (!child.has_exited) {
        kill(child.pid, SIGKILL);
        waitpid(child.pid, NULL, 0);
    }
    if (!finished)
        return NULL;
    if (child.status != 0)
        return fail_null(error, CKPT_ERROR_IO, "%s ended with %s %d; run it by hand to see why",
                         provider->origin, WIFEXITED(child.status) ? "status" : "signal",
                         WIFEXITED(child.status) ? WEXITSTATUS(child.status)
                                                 : WTERMSIG(child.status));
    return credentials_parse(provider->origin, output, true, error);
}
