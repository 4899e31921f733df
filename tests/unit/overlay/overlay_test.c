/* What two stores' copies of the folder step-1 resolve to. */
#include "overlay/overlay.h"

#include "base/memo.h"
#include "support/memory_store.h"

#include <criterion/criterion.h>

#define MODEL "model.safetensors"
#define CUT_MODEL "-" MODEL
#define OPTIMIZER "optimizer.safetensors"
#define STATE "trainer_state.json"

typedef struct {
    const char *title;
    const char *first, *second; /* Their files. One that starts with "-" is truncated. */
    /* "KIND: FILE in STORE, ...", or "fails". */
    const char *expected;
    bool is_run, is_written, may_skip;
    Fault listings, reads; /* Of the second. */
} Row;

static const Row rows[] = {
    {"no checkpoint", "a b", "b c", .expected = "merged: a in 1, b in 1, c in 2"},
    {"both complete", MODEL, MODEL " a", .expected = "one copy: " MODEL " in 1"},
    {"first truncated", CUT_MODEL " a", MODEL, .expected = "one copy: " MODEL " in 2"},
    {"both truncated", CUT_MODEL, CUT_MODEL " a", .expected = "one copy: " MODEL " in 1"},
    {"first no checkpoint", "a", MODEL, .expected = "one copy: " MODEL " in 2"},
    {"first lacks the last file", MODEL, MODEL " " STATE,
     .expected = "one copy: " MODEL " in 2, " STATE " in 2"},
    {"written to", "a", MODEL, "upper and lower: a in 1, " MODEL " in 2", .is_written = true},
    {"written over", CUT_MODEL, MODEL " a", "upper and lower: a in 2, " MODEL " in 1",
     .is_written = true},
    {"a run with a truncated file", "-step-2.safetensors", "step-2.safetensors",
     .expected = "merged: step-2.safetensors in 2", .is_run = true},

    {"second may have the optimizer", MODEL " " STATE, MODEL, "fails", .listings = FAULT_FAIL},
    {"second not needed", MODEL " " OPTIMIZER " " STATE, MODEL,
     "one copy: " MODEL " in 1, " OPTIMIZER " in 1, " STATE " in 1", .listings = FAULT_FAIL},
    {"second needed", MODEL, MODEL, "fails", .listings = FAULT_FAIL},
    {"second skipped", MODEL, MODEL, "one copy: " MODEL " in 1", .may_skip = true,
     .listings = FAULT_FAIL},
    {"second unreadable and skipped", MODEL, MODEL " " STATE, "one copy: " MODEL " in 1",
     .may_skip = true, .reads = FAULT_DENY},
    {"truncated first is no fallback", CUT_MODEL, MODEL, "fails", .may_skip = true,
     .reads = FAULT_FAIL},
    {"written to, second skipped", MODEL, "a", "upper and lower: " MODEL " in 1",
     .is_written = true, .may_skip = true, .listings = FAULT_FAIL},
};

static MemoryStore *add_copy(Copies *copies, const char *name, const char *files)
{
    static const Health health;
    MemoryStore *store = memory_store_new(name);
    g_auto(GStrv) names = g_strsplit(files, " ", -1);
    for (char **file = names; *file; file++)
        if (g_str_has_suffix(*file, ".safetensors"))
            memory_store_put_weights(store, *file + (**file == '-'), **file == '-');
        else
            memory_store_put(store, *file, "{}", 2);
    copies_add(copies, memory_store_open(store), &health);
    return store;
}

static char *describe(const Overlay *overlay)
{
    static const char *const kinds[] = {"merged", "one copy", "upper and lower"};
    GString *text = g_string_new(overlay ? kinds[overlay->kind] : "fails");
    for (size_t i = 0; overlay && i < overlay->listing->count; i++) {
        FileCopy copy;
        cr_assert(overlay_find_file(overlay, overlay->listing->entries[i].name, &copy, NULL));
        g_string_append_printf(text, "%s %s in %s", i ? "," : ":", copy.entry->name,
                               copy.dir->name);
    }
    return g_string_free(text, FALSE);
}

Test(overlay, resolves)
{
    const RunOptions options = {0};
    for (const Row *row = rows; row < rows + G_N_ELEMENTS(rows); row++) {
        g_autoptr(Lookup) lookup = lookup_new(
            &(LookupPlan){.fallback = row->may_skip ? FALLBACK_ON_STALL : FALLBACK_NEVER});
        g_autoptr(Copies) copies = copies_new(row->is_run ? "run" : "step-1", lookup, &options);
        copies->is_written = row->is_written;
        g_autoptr(MemoryStore) first = add_copy(copies, "1", row->first);
        g_autoptr(MemoryStore) second = add_copy(copies, "2", row->second);
        memory_store_inject(second, row->listings, row->reads);
        g_autoptr(GError) error = NULL;
        g_autoptr(Overlay) overlay = overlay_resolve(copies, &error);
        g_autofree char *found = describe(overlay);
        cr_expect_str_eq(found, row->expected, "%s: %s", row->title, found);
        cr_expect_eq(lookup->gaps != 0, row->may_skip && overlay, "%s", row->title);
        memo_clear(); /* The next row's stores have the same names. */
    }
}
