/*
 * simulation COUNT [FIRST-SEED]    runs the schedules
 * simulation --planted COUNT       requires each planted mistake to be caught within that many
 * simulation --trace SEED [MISTAKE]
 * simulation --stalls ...          any of these, with a store that is often slow
 */
#include "simulation.h"

#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

World world;
int64_t virtual_time;
bool is_verbose, has_stalls, is_observing;
const char *planted;
Tally tally;

void trace(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *line = is_verbose ? g_strdup_vprintf(format, arguments) : NULL;
    va_end(arguments);
    if (line)
        puts(line);
}

void broken(int rule, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *how = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    trace("RULE %d: %s", rule, how);
    if (!world.broken)
        world.broken = g_strdup_printf("rule %d: %s", rule, how);
}

static int remove_one(const char *path, G_GNUC_UNUSED const struct stat *status,
                      G_GNUC_UNUSED int type, G_GNUC_UNUSED struct FTW *place)
{
    return remove(path);
}

/* Returns the rule that was broken, or NULL. */
static char *run_schedule(guint32 seed)
{
    g_autofree char *home = g_strdup("/dev/shm/ckptfs-simulation-XXXXXX");
    if (!g_mkdtemp(home))
        g_error("%s: cannot be made", home);
    /* In 2096, so that by the kernel's times every file has long been left alone. */
    virtual_time = INT64_C(4000000000) * G_TIME_SPAN_SECOND;
    g_autoptr(GRand) timing = g_rand_new_with_seed(seed);
    world = (World){.seed = seed, .timing = timing, .observer.index = MOST_NODES};
    world.shape = (Shape[]){SHAPE_FILE, SHAPE_ROLLING, SHAPE_ROLLING, SHAPE_NUMBERED,
                            SHAPE_NUMBERED}[seed % 5];
    world.is_sharded = world.shape != SHAPE_FILE && seed / 5 % 3;
    world.moves_files = seed / 15 % 2;
    world.node_count = 2 + (int)(seed / 30 % 3);
    world.packs = world.shape != SHAPE_FILE && world.is_sharded && seed / 90 % 8 == 7;
    trace("seed %u: shape %d, sharded %d, moves files %d, tar %d", seed, world.shape,
          world.is_sharded, world.moves_files, world.packs);
    sim_store_reset();
    for (int i = 0; i < world.node_count; i++) {
        world.nodes[i] = (SimNode){i, g_strdup_printf("%s/local%d", home, i),
                                   .state = g_strdup_printf("%s/state%d", home, i)};
        mkdir(world.nodes[i].folder, 0700);
    }
    node_mount(&world.observer);
    job_run_schedule();
    node_stop(&world.observer);
    for (int i = 0; i < world.node_count; i++) {
        node_stop(&world.nodes[i]);
        g_free(world.nodes[i].folder);
        g_free(world.nodes[i].state);
    }
    g_tree_unref(world.objects);
    nftw(home, remove_one, 16, FTW_DEPTH | FTW_PHYS);
    return world.broken;
}

static guint32 number(const char *text)
{
    return (guint32)g_ascii_strtoull(text, NULL, 10);
}

static int run_planted(guint32 count)
{
    int status = 0;
    for (const char *const *mistake = mistakes; (planted = *mistake); mistake++) {
        g_autofree char *rule = NULL;
        guint32 seed = 0;
        while (seed < count && !(rule = run_schedule(seed)))
            seed++;
        if (rule)
            printf("%s: caught by seed %u, %s\n", planted, seed, rule);
        else
            printf("%s: NOT caught in %u schedules\n", planted, count);
        status |= !rule;
    }
    return status;
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    has_stalls = argc > 1 && g_str_equal(argv[1], "--stalls");
    argc -= has_stalls;
    argv += has_stalls;
    if (argc == 3 && g_str_equal(argv[1], "--planted"))
        return run_planted(number(argv[2]));
    is_verbose = argc >= 3 && g_str_equal(argv[1], "--trace");
    planted = is_verbose ? argv[3] : NULL;
    guint32 count = is_verbose ? 1
                    : argc > 1 ? number(argv[1])
                               : 0,
            first = argc > 2 ? number(argv[2]) : 0;
    guint32 failures = 0;
    for (guint32 seed = first; seed < first + count; seed++) {
        g_autofree char *rule = run_schedule(seed);
        if (rule)
            printf("seed %u breaks %s\n", seed, rule);
        failures += rule != NULL;
    }
    printf("%u schedules, %u failed: %lu saves, %lu replacements, %lu deaths, %lu syncs, %lu "
           "conflicts, %lu rollbacks\n",
           count, failures, tally.saves, tally.replacements, tally.deaths, tally.syncs,
           tally.conflicts, tally.removals);
    return failures || !count;
}
