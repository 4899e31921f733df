#include "fuse/alias/holds.h"

#include <criterion/criterion.h>
#include <unistd.h>

#define SECONDS(count) ((gint64)((count)*G_TIME_SPAN_SECOND))
#define START 1000.0
#define LAUNCHER 7

static Holds *holds;
static const char *current;
static double now;

static void set_up(void)
{
    holds = holds_new(5);
    current = "old";
    now = START;
}

static void tear_down(void)
{
    holds_free(holds);
}

TestSuite(holds, .init = set_up, .fini = tear_down);

static Process process(pid_t id, pid_t parent, double started)
{
    return (Process){id, parent, id, 0, SECONDS(started), {id, parent}};
}

static AliasUse use_by(Process who, const char *name)
{
    return (AliasUse){who, who.id, SECONDS(now), "latest", current, name};
}

/* The target of an open through the link or, without a name, of a readlink. */
static const char *seen(Process who, const char *name)
{
    AliasUse use = use_by(who, name);
    g_autofree char *target = (name ? holds_enter : holds_peek)(holds, &use);
    return g_intern_string(target);
}

static Process loader(void)
{
    return process(getpid(), LAUNCHER, START - 5);
}

/* Each load must be of one checkpoint, and one that begins 15 s after the move of the new one. */
static void check_loop(const char *files, double pause, double move)
{
    tear_down();
    set_up();
    g_auto(GStrv) names = g_strsplit(files, " ", -1);
    while (now < START + 60) {
        double began = now;
        const char *first = NULL;
        for (char **name = names; *name; name++) {
            current = now < START + move + 5 ? "old" : "new"; /* As late as --refresh allows. */
            const char *target = seen(loader(), *name);
            first = first ? first : target;
            cr_assert_str_eq(target, first, "%s is mixed at %.2f", files, now - START);
            now += 0.07;
        }
        cr_assert(began < START + move + 15 || g_str_equal(first, "new"), "%s is late", files);
        now += pause;
    }
}

Test(holds, a_loop_changes_checkpoint_only_between_loads)
{
    static const char *const loaders[] = {
        "config.json config.json index.json 1.safetensors 2.safetensors generation_config.json",
        "config.json tokenizer.json config.json 1.bin 2.bin 1.bin 2.bin",
        "config.json model.safetensors model.safetensors",
        "1.pt 1.pt 2.pt 2.pt",
        "model.pt optimizer.pt state.json",
        "a.txt b.txt c.txt",
        "model.pt",
    };
    static const double pauses[] = {0, 0.9, 8, 12};
    for (size_t i = 0; i < G_N_ELEMENTS(loaders); i++)
        for (size_t j = 0; j < G_N_ELEMENTS(pauses); j++)
            for (int move = 0; move < 100; move++)
                check_loop(loaders[i], pauses[j], move * 0.13);
}

Test(holds, a_long_load_is_not_cut)
{
    seen(loader(), "config.json");
    current = "new";
    now += 100; /* It builds the model. */
    for (int i = 0; i < 100; i++, now += 60) {
        g_autofree char *name = g_strdup_printf("%d.safetensors", i);
        cr_assert_str_eq(seen(loader(), name), "old");
    }
    cr_assert_str_eq(seen(loader(), "config.json"), "new");
}

Test(holds, reads_keep_a_load_going_but_an_idle_file_does_not)
{
    seen(loader(), "1.bin");
    AliasUse use = use_by(loader(), NULL);
    Hold *hold = holds_open_file(holds, &use);
    current = "new";
    now += 600;
    hold_note_read(hold, SECONDS(now));
    cr_assert_str_eq(seen(loader(), NULL), "old");
    now += 11;
    cr_assert_str_eq(seen(loader(), NULL), "new");
    hold_close_file(hold, SECONDS(now));
}

Test(holds, a_program_that_has_loaded_can_watch_and_load_again)
{
    seen(loader(), "config.json");
    seen(loader(), "1.bin");
    current = "new";
    cr_assert_str_eq(seen(loader(), NULL), "old");
    now += 2;
    cr_assert_str_eq(seen(loader(), NULL), "new");
    cr_assert_str_eq(seen(loader(), "1.bin"), "old");
    now += 2;
    cr_assert_str_eq(seen(loader(), "config.json"), "new");
}

Test(holds, a_program_that_rereads_only_its_weights_moves_on)
{
    seen(loader(), "config.json");
    current = "new";
    for (int i = 0; i < 10; i++, now += 1)
        seen(loader(), "model.pt");
    cr_assert_str_eq(seen(loader(), "model.pt"), "new");
}

Test(holds, only_ranks_follow_and_only_when_they_load)
{
    seen(loader(), "config.json");
    now += 1;
    current = "new";
    Process rank = process(11, LAUNCHER, START - 4), other_user = rank;
    other_user.id = 12;
    other_user.uid = 1000;
    cr_assert_str_eq(seen(rank, NULL), "new");
    cr_assert_str_eq(seen(rank, "config.json"), "old");
    cr_assert_str_eq(seen(rank, NULL), "old");
    cr_assert_str_eq(seen(other_user, "config.json"), "new");
    cr_assert_str_eq(seen(process(13, 99, START - 5), "config.json"), "new");
    cr_assert_str_eq(seen(process(14, LAUNCHER, START - 500), "config.json"), "new");
    cr_assert_str_eq(seen(process(15, LAUNCHER, START + 0.5), "config.json"), "new");
}

Test(holds, ranks_move_on_at_the_same_load)
{
    Process ranks[] = {loader(), process(11, LAUNCHER, START - 4)};
    const char *target = NULL;
    for (int load = 0; load < 100; load++) {
        current = load < 10 ? "old" : "new";
        target = seen(ranks[load % 2], "config.json");
        now += 0.3;
        cr_assert_str_eq(seen(ranks[1 - load % 2], "config.json"), target);
        cr_assert_str_eq(seen(ranks[0], "model.bin"), target);
        cr_assert_str_eq(seen(ranks[1], "model.bin"), target);
    }
    cr_assert_str_eq(target, "new");
}

Test(holds, a_load_whose_checkpoint_is_removed_fails_once)
{
    seen(loader(), "config.json");
    seen(loader(), "1.bin");
    current = "new";
    holds_note_removal(holds, "latest", "old");
    cr_assert_str_eq(seen(loader(), NULL), "new");
    cr_assert_str_eq(seen(loader(), "2.bin"), "old");
    cr_assert_str_eq(seen(loader(), "2.bin"), "new");
}

Test(holds, a_thread_that_saves_sees_its_save)
{
    seen(loader(), "model.pt");
    current = "new";
    holds_note_save(holds, 99);
    cr_assert_str_eq(seen(loader(), NULL), "old");
    holds_note_save(holds, getpid());
    cr_assert_str_eq(seen(loader(), NULL), "new");
    cr_assert_str_eq(seen(loader(), "model.pt"), "new");
}
