#include "cli/daemonize.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

static int to_parent = -1;

static int await_child(pid_t child, int from_child)
{
    char byte;
    ssize_t count;
    while ((count = read(from_child, &byte, 1)) < 0 && errno == EINTR)
        continue;
    if (count == 1)
        return EXIT_SUCCESS;
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) && WEXITSTATUS(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

bool daemonize_begin(GError **error)
{
    int ends[2];
    pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0)
        return fail(error, CKPT_ERROR_IO, "cannot start the daemon: %s; try -f", g_strerror(errno));
    close(ends[child ? 1 : 0]);
    if (child)
        _exit(await_child(child, ends[0]));
    to_parent = ends[1];
    return true;
}

void daemonize_detach(int parent, int last_closed)
{
    setsid();
    int null = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; null >= 0 && fd <= last_closed; fd++)
        dup2(null, fd);
    if (null > STDERR_FILENO)
        close(null);
    if (chdir("/") != 0 || write(parent, "", 1) != 1)
        g_debug("the parent has gone: %s", g_strerror(errno));
    close(parent);
}

void daemonize_finish(void)
{
    daemonize_detach(to_parent, STDERR_FILENO);
}
