#include "base/secret.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/parse_args.h"

#include <errno.h>
#include <unistd.h>

/* The first is meant where none is named. */
static const Command *const commands[] = {
    &command_mount,    &command_run,     &command_ls,     &command_explain, &command_resolve,
    &command_prefetch, &command_refresh, &command_status, &command_get,     &command_sync,
    &command_unhide,   &command_prune,   &command_verify, &command_unmount,
};

static const Command *find_command(const char *name)
{
    if (g_strcmp0(name, "umount") == 0)
        return &command_unmount;
    for (size_t i = 0; name && i < G_N_ELEMENTS(commands); i++)
        if (g_str_equal(name, commands[i]->name))
            return commands[i];
    return NULL;
}

/* The command that `word` is a slip for, if it can be no source; else NULL. */
static const char *find_meant(const char *word)
{
    static Pattern plain = {.source = "^[a-z]+$"};
    if (!word || !pattern_matches(&plain, word) || g_file_test(word, G_FILE_TEST_EXISTS))
        return NULL;
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        g_ptr_array_add(names, (void *)commands[i]->name);
    return text_nearest(word, names);
}

static void print_help(const Command *command, const Options *options)
{
    bool is_default = command == commands[0];
    printf(is_default ? "Usage: ckptfs [%s] [OPTION...] %s\n%s.\n\n"
                      : "Usage: ckptfs %s [OPTION...] %s\n%s.\n\n",
           command->name, command->operands, command->summary);
    if (command->details)
        printf("%s\n", command->details);
    if (is_default) {
        puts("Other commands, each with its own --help:");
        for (size_t i = 1; i < G_N_ELEMENTS(commands); i++)
            printf("  %-10s %s\n", commands[i]->name, commands[i]->summary);
        putchar('\n');
    }
    puts(command->opens_tree ? "Options, each also -o NAME=VALUE or a line of --config=FILE:"
                             : "Options:");
    options_print_help(options, stdout);
    printf("\nExample:\n%s\n"
           "Exit codes: 0 done, 1 failed, 2 bad option, 3 bad source, 4 no usable mount,\n"
           "5 no such name, 6 not permitted.\n",
           command->example);
}

static ExitCode run(const Command *command, char **args)
{
    g_auto(Options) options;
    options_init(&options, command->name, command->options, command->opens_tree);
    g_autoptr(GError) error = NULL;
    for (char **arg = args; command->takes_command_line && *arg; arg++)
        if (g_str_equal(*arg, "--")) {
            *arg = NULL;
            options.command_line = arg + 1;
            break;
        }
    if (!parse_args(&options, args, &error))
        return command_fail(EXIT_USAGE, error);
    if (options.help)
        print_help(command, &options);
    else if (options.version)
        puts(PACKAGE_STRING);
    if (options.help || options.version)
        return EXIT_OK;
    if (options.operands->len >= command->fewest && options.operands->len <= command->most)
        return command->run(&options);
    g_set_error(&error, CKPT_ERROR, CKPT_ERROR_USAGE, "%s takes %s; see 'ckptfs %s --help'",
                command->name, command->operands, command->name);
    return command_fail(EXIT_USAGE, error);
}

/* mount(8) drops PATH and HOME, and its FUSE helper then sets HOME to /root for every user. */
static void fix_environment(void)
{
    if (g_getenv("PATH"))
        return;
    g_setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", TRUE);
    if (geteuid() != 0 && g_strcmp0(g_getenv("HOME"), "/root") == 0)
        g_unsetenv("HOME");
    g_setenv("HOME", g_get_home_dir(), FALSE);
}

/* Every user can read the process list, which shows these very bytes. Returns the true ones. */
static char **hide_arguments(char **given)
{
    char **copy = g_strdupv(given);
    for (; *given; given++)
        secret_hide(*given);
    return copy;
}

int main(G_GNUC_UNUSED int argc, char **given)
{
    static char **argv; /* For as long as the program runs. */
    argv = hide_arguments(given);
    fix_environment();
    const Command *named = find_command(argv[1]);
    const char *meant = named ? NULL : find_meant(argv[1]);
    if (meant) {
        fprintf(stderr, "ckptfs: %s: no such command or folder; did you mean 'ckptfs %s'?\n",
                argv[1], meant);
        return EXIT_USAGE;
    }
    ExitCode code = run(named ? named : commands[0], argv + (named ? 2 : 1));
    if (fflush(stdout) == 0 && !ferror(stdout))
        return code;
    fprintf(stderr, "ckptfs: standard output: %s\n", g_strerror(errno));
    return EXIT_FAILED;
}
