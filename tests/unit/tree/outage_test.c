/* The tree over a local folder and a store that fails or stalls. */
#include "tree/outage.h"

#include "base/request.h"
#include "cache/fake.h"
#include "support/memory_store.h"
#include "tree/tree.h"

#include <criterion/criterion.h>

static MemoryStore *store;
static TreeOptions options;
static Tree *tree;

static void set_up(void)
{
    fake_set_up();
    g_autofree char *run = g_build_filename(fake.folder, "local", "run", NULL);
    g_autofree char *file = g_build_filename(run, "local.txt", NULL);
    cr_assert(g_mkdir_with_parents(run, 0700) == 0 && g_file_set_contents(file, "", 0, NULL));
    store = memory_store_new("store");
    memory_store_put_weights(store, "run/step-1.safetensors", 0);
    memory_store_put_weights(store, "run/step-2.safetensors", 0);
    memory_store_put(store, "run/remote.txt", "text", 4);
    options = (TreeOptions){.sources = g_ptr_array_new_with_free_func(g_free),
                            .cache.path = g_build_filename(fake.folder, "cache", NULL),
                            .state_dir = g_build_filename(fake.folder, "state", NULL),
                            .cache.capacity = -1};
    g_ptr_array_add(options.sources, g_path_get_dirname(run));
    g_ptr_array_add(options.sources, g_strdup("store"));
}

static void tear_down(void)
{
    memory_store_inject(store, FAULT_NONE, FAULT_NONE);
    g_clear_pointer(&tree, tree_close);
    memory_store_unref(store);
    g_ptr_array_unref(options.sources);
    g_free(options.cache.path);
    g_free(options.state_dir);
    fake_tear_down();
}

TestSuite(outage, .init = set_up, .fini = tear_down);

static void open_tree(void)
{
    g_autoptr(Dir) top = memory_store_open(store);
    g_autoptr(GPtrArray) stores = g_ptr_array_new();
    g_ptr_array_add(stores, NULL);
    g_ptr_array_add(stores, top);
    tree = tree_open_stores(&options, stores, NULL);
    cr_assert_not_null(tree);
}

typedef struct {
    const char *path;     /* With a final slash, it is listed. */
    const char *expected; /* "found", a link's target, "absent", "waits" or "fails". */
} Row;

static void check(const Row *rows)
{
    for (const Row *row = rows; row->path; row++) {
        g_autoptr(GError) error = NULL;
        bool lists = g_str_has_suffix(row->path, "/");
        g_autofree char *path = g_strndup(row->path, strlen(row->path) - lists);
        g_autoptr(GPtrArray) entries = lists ? tree_list(tree, path, &error) : NULL;
        g_autoptr(Node) node = lists ? NULL : tree_lookup_lenient(tree, path, &error);
        const char *outcome = node && node->target                      ? node->target
                              : !error                                  ? "found"
                              : error_is(error, CKPT_ERROR_ABSENT)      ? "absent"
                              : error_is(error, CKPT_ERROR_WOULD_BLOCK) ? "waits"
                                                                        : "fails";
        cr_expect_str_eq(outcome, row->expected, "%s: %s, not %s", row->path, outcome,
                         row->expected);
    }
}

#define CHECK(...) check((const Row[]){__VA_ARGS__, {0}})

static void open_and_list(void)
{
    open_tree();
    CHECK({"run/@latest", "step-2.safetensors"}, {"run/", "found"}, {"run/new", "absent"});
}

/* Returns once the tree knows of it. From then on, whatever would wait says so instead. */
static void stall(Fault listings, Fault reads)
{
    memory_store_inject(store, listings, reads);
    g_autoptr(GPtrArray) entries = tree_list_known(tree, "run", NULL);
    cr_assert_not_null(entries);
    context_get()->nonblocking = true;
}

Test(outage, the_rules)
{
    const struct {
        Purpose purpose;
        Outcome outcome;
        unsigned gaps;
        bool stands;
        Fallback next;
    } rows[] = {
        {PURPOSE_READ, OUTCOME_ABSENT, 0, .stands = true},
        {PURPOSE_READ, OUTCOME_VOLATILE, GAP_ALLOWED, .stands = true},
        {PURPOSE_READ, OUTCOME_ABSENT, GAP_ALLOWED, .stands = true},
        {PURPOSE_FIND, OUTCOME_ABSENT, GAP_ALLOWED, .next = FALLBACK_ON_STALL},
        {PURPOSE_FIND, OUTCOME_ABSENT, GAP_STALE, .next = FALLBACK_NEVER},
        {PURPOSE_READ, OUTCOME_FIXED, GAP_STALE | GAP_UNLISTED, .stands = true},
        {PURPOSE_READ, OUTCOME_VOLATILE, GAP_STALE, .next = FALLBACK_NEVER},
        {PURPOSE_READ, OUTCOME_ABSENT, GAP_STALE, .next = FALLBACK_NEVER},
        {PURPOSE_CREATE, OUTCOME_ABSENT, GAP_STALE, .stands = true},
        {PURPOSE_CREATE, OUTCOME_ABSENT, GAP_STALE | GAP_UNLISTED, .next = FALLBACK_AFTER_TIMEOUT},
        {PURPOSE_CREATE, OUTCOME_FAILED, GAP_STALE, .next = FALLBACK_NEVER},
        {PURPOSE_LAST_KNOWN, OUTCOME_VOLATILE, GAP_STALE, .stands = true},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        LookupPlan plan = {.fallback = FALLBACK_ON_STALL};
        bool stands = outage_accepts(rows[i].purpose, rows[i].outcome, rows[i].gaps, &plan);
        cr_expect(stands == rows[i].stands && (stands || plan.fallback == rows[i].next), "row %zu",
                  i);
    }
}

Test(outage, a_store_that_fails)
{
    open_and_list();
    for (Fault fault = FAULT_FAIL; fault <= FAULT_DENY; fault++) {
        memory_store_inject(store, fault, fault);
        CHECK({"run/local.txt", "found"}, {"run/remote.txt", "found"}, {"run/@fp32/2", "found"},
              {"run/new", "fails"}, {"run/@latest", "fails"}, {"run/", "fails"});
    }
    memory_store_inject(store, FAULT_NONE, FAULT_NONE);
    CHECK({"run/new", "absent"}, {"run/@latest", "step-2.safetensors"});
}

Test(outage, a_store_that_stalls)
{
    open_and_list();
    stall(FAULT_STALL, FAULT_STALL);
    CHECK({"run/local.txt", "found"}, {"run/remote.txt", "found"}, {"run/@fp32/2", "found"},
          {"run/new", "waits"}, {"run/@latest", "waits"}, {"run/", "waits"});
}

Test(outage, a_store_that_was_never_listed)
{
    memory_store_inject(store, FAULT_FAIL, FAULT_FAIL);
    open_tree();
    CHECK({"run/local.txt", "found"}, {"run/remote.txt", "fails"}, {"run/@latest", "fails"});
}

Test(outage, a_store_that_lists_but_does_not_deliver)
{
    options.refresh = 3600;
    options.hide_views = true;
    memory_store_put(store, "run/step-3.tar", "unread", 6);
    open_tree();
    stall(FAULT_NONE, FAULT_STALL);
    CHECK({"run/local.txt", "found"}, {"run/new", "waits"}, {"run/@latest", "waits"});
}

Test(outage, a_writable_tree_goes_by_the_last_listing)
{
    options.writable = true;
    open_and_list();
    stall(FAULT_STALL, FAULT_STALL);
    CHECK({"run/new", "absent"}, {"run/remote.txt", "found"}, {"run/@latest", "waits"},
          {"run/", "waits"});
}

Test(outage, a_writable_tree_with_no_listing_waits_for_one_timeout)
{
    options.writable = true;
    memory_store_inject(store, FAULT_STALL, FAULT_STALL);
    open_tree();
    stall(FAULT_STALL, FAULT_STALL);
    CHECK({"run/local.txt", "found"}, {"run/new", "waits"});
    context_get()->nonblocking = false;
    memory_store_inject(store, FAULT_FAIL, FAULT_FAIL);
    CHECK({"run/new", "absent"}, {"run/@latest", "fails"});
}

Test(outage, allow_stale_goes_by_the_last_listing)
{
    options.allow_stale = true;
    open_and_list();
    memory_store_put_weights(store, "run/step-3.safetensors", 0);
    memory_store_inject(store, FAULT_FAIL, FAULT_FAIL);
    CHECK({"run/@latest", "step-2.safetensors"}, {"run/", "found"});
}

Test(outage, what_changes_under_a_listing_is_listed_again)
{
    options.refresh = 3600;
    open_tree();
    CHECK({"run/step-2.safetensors", "found"});
    memory_store_remove(store, "run/step-2.safetensors");
    CHECK({"run/@latest", "step-1.safetensors"});
}

Test(outage, a_subcommand_never_takes_it_for_absence)
{
    options.writable = options.allow_stale = true;
    open_and_list();
    memory_store_inject(store, FAULT_FAIL, FAULT_FAIL);
    CHECK({"run/new", "absent"});
    g_autoptr(GError) error = NULL;
    cr_assert(!tree_lookup(tree, "run/new", &error) && error_is(error, CKPT_ERROR_IO));
}

Test(outage, a_miss_asks_again_but_not_in_a_checkpoint_or_an_outage)
{
    options.refresh = 3600;
    memory_store_put_weights(store, "other/step-1/model.safetensors", 0);
    open_and_list();
    memory_store_put_weights(store, "run/step-3.safetensors", 0);
    CHECK({"run/@latest", "step-2.safetensors"}, {"run/step-3.safetensors", "found"},
          {"run/@latest", "step-3.safetensors"}, {"other/step-1/model.safetensors", "found"});
    unsigned listings = memory_store_listings(store);
    CHECK({"other/step-1/config.json", "absent"}, {"run/@fp32/3/vocab.json", "absent"});
    cr_assert_eq(memory_store_listings(store), listings);
    memory_store_inject(store, FAULT_FAIL, FAULT_FAIL);
    CHECK({"run/new", "absent"});
    memory_store_inject(store, FAULT_STALL, FAULT_STALL);
    CHECK({"run/new", "absent"});
}

static void *look_up_then_list(Run *run, G_GNUC_UNUSED void *data, GError **error)
{
    memory_store_inject(store, FAULT_FAIL, FAULT_FAIL);
    CHECK({"run/remote.txt", "found"}, {"run/new", "fails"});
    return dir_list(run->dir, error);
}

Test(outage, a_nested_lookup_has_a_plan_of_its_own)
{
    open_and_list();
    g_autoptr(Listing) listing = tree_ask_run(tree, "run", look_up_then_list, NULL, NULL);
    cr_assert(listing && listing_find(listing, "remote.txt"));
}
