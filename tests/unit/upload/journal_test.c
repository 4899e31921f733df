#include "upload/local/journal.h"

#include <criterion/criterion.h>
#include <glib/gstdio.h>

#define ODD_PATH "run \"1\"\n\xff%41/a=b"

static char *folder, *file;

static void set_up(void)
{
    folder = g_dir_make_tmp(NULL, NULL);
    file = g_build_filename(folder, "journal", NULL);
}

static void tear_down(void)
{
    g_unlink(file);
    g_rmdir(folder);
    g_free(file);
    g_free(folder);
}

TestSuite(journal, .init = set_up, .fini = tear_down);

static void set_stamp(Journal *journal, const char *path, const char *stamp)
{
    journal_set_text(&journal_edit(journal, path)->stamp, stamp);
    cr_assert(journal_commit(journal, NULL));
}

static void write_two(void)
{
    g_autoptr(Journal) journal = journal_open(file, "here", NULL);
    *journal_edit(journal, ODD_PATH) = (JournalEntry){.stamp = g_strdup("1:2:3"),
                                                      .ctime = G_MAXINT64,
                                                      .version = g_strdup("e\"tag"),
                                                      .owned = true};
    cr_assert(journal_commit(journal, NULL));
    set_stamp(journal, "second", "4:5:6");
}

Test(journal, a_record_comes_back_as_it_was)
{
    write_two();
    g_autoptr(Journal) journal = journal_open(file, "here", NULL);
    g_auto(JournalEntry) record = journal_get(journal, ODD_PATH);
    cr_assert_str_eq(record.version, "e\"tag");
    cr_assert(record.ctime == G_MAXINT64 && record.owned && !record.sending && !record.upload_id);
    cr_assert(journal_has_stamp(journal, ODD_PATH, "1:2:3"));
}

Test(journal, another_target_has_none_of_the_files)
{
    write_two();
    for (int i = 0; i < 2; i++) {
        g_autoptr(Journal) journal = journal_open(file, "elsewhere", NULL);
        cr_assert_not(journal_has_stamp(journal, ODD_PATH, "1:2:3"));
    }
}

Test(journal, a_cut_anywhere_in_the_last_line_loses_only_that)
{
    write_two();
    g_autofree char *text = NULL;
    gsize len;
    cr_assert(g_file_get_contents(file, &text, &len, NULL));
    for (gsize cut = (gsize)(strrchr(text, '{') - text); cut < len - 1; cut++) {
        cr_assert(g_file_set_contents(file, text, (gssize)cut, NULL));
        Journal *torn = journal_open(file, "here", NULL);
        set_stamp(torn, "third", "7:8:9");
        journal_close(torn);
        g_autoptr(Journal) journal = journal_open(file, "here", NULL);
        cr_assert(journal_has_stamp(journal, ODD_PATH, "1:2:3"));
        cr_assert_not(journal_has_stamp(journal, "second", "4:5:6"));
        cr_assert(journal_has_stamp(journal, "third", "7:8:9"));
    }
}

Test(journal, replaced_lines_do_not_pile_up)
{
    Journal *journal = journal_open(file, "here", NULL);
    for (int i = 1; i <= 10100; i++) {
        journal_edit(journal, "log")->ctime = i;
        cr_assert(journal_commit(journal, NULL));
    }
    journal_close(journal);
    GStatBuf status;
    cr_assert(g_stat(file, &status) == 0 && status.st_size < 10000);
    g_autoptr(Journal) again = journal_open(file, "here", NULL);
    g_auto(JournalEntry) record = journal_get(again, "log");
    cr_assert_eq(record.ctime, 10100);
}

Test(journal, a_forgotten_path_stays_forgotten)
{
    write_two();
    Journal *journal = journal_open(file, "here", NULL);
    journal_forget(journal, "second");
    journal_close(journal);
    g_autoptr(Journal) again = journal_open(file, "here", NULL);
    g_autoptr(GPtrArray) paths = journal_find(again, "", NULL);
    cr_assert_eq(paths->len, 1);
}

Test(journal, each_child_is_named_once)
{
    g_autoptr(Journal) journal = journal_open(file, "here", NULL);
    const char *paths[] = {"r/a", "r/a.tar", "r/a/x", "r/a/y/z", "r/a0/x", "r/b/x", "r2/c"};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++)
        set_stamp(journal, paths[i], "1");
    g_autoptr(GPtrArray) names = journal_children(journal, "r");
    g_ptr_array_add(names, NULL);
    g_autofree char *all = g_strjoinv(" ", (char **)names->pdata);
    cr_assert_str_eq(all, "a a.tar a0 b");
}
