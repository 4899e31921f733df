/*
 * ckptfs run [OPTION...] SOURCE... MOUNTPOINT -- COMMAND...
 *
 * This process supervises two children: the daemon, and then the command.
 */
#include "cli/commands/mount.h"
#include "cli/daemonize.h"
#include "fuse/mount_table.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* As in a shell. */
enum { CANNOT_EXECUTE = 126, NOT_FOUND = 127, SIGNALLED = 128 };

/* What schedulers and people send to a job. */
static const int passed_on[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                SIGUSR2, SIGALRM, SIGURG,  SIGXCPU};

static pid_t supervisor;
static int ready_pipe[2];
static struct sigaction end_session;

static void on_term(int number, siginfo_t *info, G_GNUC_UNUSED void *context)
{
    if (info->si_pid == supervisor || getppid() != supervisor)
        end_session.sa_handler(number);
}

/* A scheduler signals every process of a job, and the command may then still want to save. */
static void on_ready(G_GNUC_UNUSED void *options)
{
    sigaction(SIGTERM, &(struct sigaction){.sa_sigaction = on_term, .sa_flags = SA_SIGINFO},
              &end_session);
    for (size_t i = 0; i < G_N_ELEMENTS(passed_on); i++)
        if (passed_on[i] != SIGTERM)
            signal(passed_on[i], SIG_IGN);
    daemonize_detach(ready_pipe[1], STDOUT_FILENO);
}

static int status_of(pid_t child)
{
    int status = 0;
    waitpid(child, &status, 0);
    return WIFSIGNALED(status) ? SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}

static int fail_to_start(const char *what, int code)
{
    g_autoptr(GError) error = NULL;
    g_set_error(&error, CKPT_ERROR, CKPT_ERROR_IO, "%s: cannot be started: %s", what,
                g_strerror(errno));
    command_fail(EXIT_FAILED, error);
    return code;
}

static void remove_dead_mount(const char *mountpoint)
{
    g_autofree char *device = mountpoint_device(mountpoint);
    if (device && mountpoint_is_dead(mountpoint))
        mountpoint_detach(mountpoint, true, NULL);
}

/* Returns its real path. A job that was killed outright has left its mount, and comes back to it.
 */
static char *prepare_mountpoint(const char *given, GError **error)
{
    g_autofree char *path = mountpoint_locate(given);
    remove_dead_mount(path);
    char real[PATH_MAX];
    if (g_mkdir_with_parents(given, 0777) != 0 || !realpath(given, real))
        return fail_null(error, CKPT_ERROR_USAGE, "%s: %s; choose another mountpoint", given,
                         g_strerror(errno));
    g_autofree char *device = mountpoint_device(real);
    if (device)
        return fail_null(error, CKPT_ERROR_USAGE,
                         "%s: is mounted already; give each task a mountpoint of its own", given);
    return g_strdup(real);
}

static int run_command(char **command)
{
    sigset_t awaited, before;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    for (size_t i = 0; i < G_N_ELEMENTS(passed_on); i++)
        sigaddset(&awaited, passed_on[i]);
    sigprocmask(SIG_BLOCK, &awaited, &before);
    pid_t child = fork();
    if (child < 0)
        return fail_to_start(*command, EXIT_FAILED);
    if (child == 0) {
        sigprocmask(SIG_SETMASK, &before, NULL);
        execvp(*command, command);
        _exit(fail_to_start(*command, errno == ENOENT ? NOT_FOUND : CANNOT_EXECUTE));
    }
    for (siginfo_t ended = {0}, sent; ended.si_pid == 0;) {
        /* What the terminal sends, such as Ctrl-C, reaches the command by itself. */
        if (sigwaitinfo(&awaited, &sent) > 0 && sent.si_signo != SIGCHLD &&
            (sent.si_code != SI_KERNEL || sent.si_signo == SIGHUP))
            kill(child, sent.si_signo);
        waitid(P_PID, (id_t)child, &ended, WEXITED | WNOHANG | WNOWAIT);
    }
    return status_of(child);
}

/* Ctrl-C alone ends the wait. A scheduler's SIGTERM is the very time to upload. */
static bool sync_uploads(const char *mountpoint)
{
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    sigtimedwait(&interrupt, NULL, &(struct timespec){0});
    sigprocmask(SIG_UNBLOCK, &interrupt, NULL);
    signal(SIGPIPE, SIG_IGN);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    g_auto(Options) options;
    options_init(&options, command_sync.name, command_sync.options, false);
    g_ptr_array_add(options.operands, g_strdup(mountpoint));
    return command_sync.run(&options) == EXIT_OK;
}

/* A second signal makes it give up its uploads, and is not lost if the first came too early. */
static void end_daemon(pid_t daemon, bool is_stored)
{
    sigset_t ended;
    sigemptyset(&ended);
    sigaddset(&ended, SIGCHLD);
    sigtimedwait(&ended, NULL, &(struct timespec){0});
    while (waitpid(daemon, NULL, WNOHANG) == 0) {
        kill(daemon, SIGTERM);
        sigtimedwait(&ended, NULL, &(struct timespec){is_stored ? 5 : 0, 100 * 1000 * 1000});
    }
}

static int supervise(const Options *options, pid_t daemon, const char *mountpoint)
{
    char byte;
    close(ready_pipe[1]);
    if (read(ready_pipe[0], &byte, 1) != 1) {
        int status = status_of(daemon);
        /* Scripts take EXIT_ABSENT for the command's word that there is no checkpoint. */
        return status == EXIT_OK || status == EXIT_ABSENT ? EXIT_FAILED : status;
    }
    int status = run_command(options->command_line);
    bool is_stored = !options->upload.source || sync_uploads(mountpoint);
    end_daemon(daemon, is_stored);
    remove_dead_mount(mountpoint);
    return status == EXIT_OK && !is_stored ? EXIT_FAILED : status;
}

static ExitCode run(Options *options)
{
    const GPtrArray *operands = options->operands;
    if (!options->command_line || !*options->command_line || operands->len == 0 ||
        operands->len + options->tree.sources->len < 2)
        return command_misused("run takes SOURCE... MOUNTPOINT -- COMMAND...; to mount a folder "
                               "that is called run, write ./run");
    g_autoptr(GError) error = NULL;
    g_autofree char *mountpoint = prepare_mountpoint(operands->pdata[operands->len - 1], &error);
    if (!mountpoint)
        return command_fail(EXIT_MOUNT, error);
    signal(SIGCHLD, SIG_DFL);
    supervisor = getpid();
    pid_t daemon = pipe2(ready_pipe, O_CLOEXEC) == 0 ? fork() : -1;
    if (daemon < 0)
        return fail_to_start("the daemon", EXIT_FAILED);
    if (daemon > 0)
        return supervise(options, daemon, mountpoint);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGTERM, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    options->foreground = true;
    return getppid() == supervisor ? mount_and_serve(options, on_ready) : EXIT_FAILED;
}

const Command command_run = {
    .name = "run",
    .operands = "SOURCE... MOUNTPOINT -- COMMAND...",
    .most = G_MAXUINT,
    .summary = "Mount, run a command, wait for its uploads, and unmount",
    .details =
        "Signals go to the command. The exit status is the command's, or 1 if that is 0 but\n"
        "an upload is left. The mountpoint is made if it is missing.\n",
    .example = "  ckptfs run s3://bucket/runs /tmp/ckpt -- python eval.py /tmp/ckpt/exp1/best\n",
    .opens_tree = true,
    .takes_command_line = true,
    .run = run,
};
