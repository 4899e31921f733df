#include "cache/fake.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <unistd.h>

#define SIZE (9 * MIB + 123)

TestSuite(page_store, .init = fake_set_up, .fini = fake_tear_down);

/* Reads a whole object, and returns how many bytes that fetched. */
static uint64_t cost(Cache *cache, const char *name, uint64_t size)
{
    uint64_t before = fake.bytes;
    g_autoptr(Blob) blob = fake_open(cache, name, size);
    cr_assert(fake_read_all(blob));
    cr_assert(cache_flush(cache, NULL));
    return fake.bytes - before;
}

static uint64_t cost_of_a_mount(int64_t capacity)
{
    Cache *cache = fake_cache(capacity);
    uint64_t bytes = cost(cache, "a", SIZE);
    cache_close(cache);
    return bytes;
}

Test(page_store, a_second_mount_fetches_nothing_and_the_files_are_private)
{
    cr_assert_eq(cost_of_a_mount(100 * MIB), SIZE);
    cr_assert_eq(cost_of_a_mount(-1), 0);
    g_autoptr(GPtrArray) files = fake_files();
    for (guint i = 0; i < files->len; i++) {
        GStatBuf info;
        cr_assert_eq(g_stat(files->pdata[i], &info), 0);
        cr_assert_eq(info.st_mode & 077, 0);
    }
}

typedef enum { ZERO, HOLLOW, CUT, FLIP, SWAP, DELETE, DAMAGE_COUNT } Damage;

static void damage_files(Damage damage)
{
    g_autoptr(GPtrArray) files = fake_files();
    for (guint i = 0; i < files->len; i++) {
        int fd = open(files->pdata[i], O_RDWR);
        off_t size = lseek(fd, 0, SEEK_END);
        if (damage == ZERO || damage == HOLLOW || damage == CUT)
            cr_assert_eq(ftruncate(fd, damage == ZERO ? 0 : size / 2), 0);
        if (damage == ZERO || damage == HOLLOW)
            cr_assert_eq(ftruncate(fd, size), 0);
        if (damage == FLIP)
            cr_assert_eq(pwrite(fd, "flip", 4, size - 4), 4);
        if (damage == SWAP && i > 0)
            cr_assert_eq(rename(files->pdata[i], files->pdata[i - 1]), 0);
        if (damage == DELETE)
            cr_assert_eq(unlink(files->pdata[i]), 0);
        close(fd);
    }
}

Test(page_store, damage_costs_one_more_fetch_whether_mounted_or_not)
{
    for (Damage damage = 0; damage < DAMAGE_COUNT; damage++) {
        cost_of_a_mount(100 * MIB);
        damage_files(damage);
        Cache *cache = fake_cache(100 * MIB);
        cr_assert_gt(cost(cache, "a", SIZE), 0);
        damage_files(damage);
        cr_assert_lt(cost(cache, "a", SIZE), 2 * SIZE);
        cache_close(cache);
    }
}

Test(page_store, a_folder_that_is_deleted_while_mounted_comes_back)
{
    Cache *cache = fake_cache(100 * MIB);
    cost(cache, "b", MIB);
    fake_tear_down();
    cost(cache, "a", SIZE);
    cache_close(cache);
    cr_assert_eq(cost_of_a_mount(100 * MIB), 0);
}

Test(page_store, two_mounts_share_one_capacity_and_remove_only_their_own_files)
{
    const uint64_t capacity = 48 * MIB;
    Cache *caches[] = {fake_cache(capacity), fake_cache(capacity)};
    g_autofree char *foreign = g_build_filename(fake.folder, "ckptfs-v1", "notes.ckc", NULL);
    cr_assert(g_file_set_contents(foreign, "mine", -1, NULL));
    for (int i = 0; i < 12; i++) {
        char name[] = {(char)('a' + i), '\0'};
        cr_assert_eq(cost(caches[i % 2], name, SIZE), SIZE);
        cr_assert_leq(fake_disk_usage(), capacity);
    }
    cr_assert_eq(cost(caches[0], "l", SIZE), 0);
    cr_assert_gt(cost(caches[1], "a", SIZE), 0);
    cr_assert(g_file_test(foreign, G_FILE_TEST_EXISTS));
    cache_close(caches[0]);
    cache_close(caches[1]);
}

Test(page_store, a_smaller_capacity_keeps_what_was_used_last)
{
    Cache *cache = fake_cache(100 * MIB);
    cost(cache, "a", SIZE);
    cost(cache, "b", SIZE);
    g_usleep(300 * G_TIME_SPAN_MILLISECOND); /* Uses closer together than this count as one. */
    cost(cache, "a", SIZE);
    cache_close(cache);
    cr_assert_eq(cost_of_a_mount(13 * MIB), 0);
    cr_assert_leq(fake_disk_usage(), 13 * MIB);
}

Test(page_store, without_a_usable_folder_memory_serves)
{
    g_autofree char *file = g_build_filename(fake.folder, "file", NULL);
    cr_assert(g_file_set_contents(file, "", 0, NULL));
    Cache *caches[] = {fake_cache(0), cache_open(&(CacheOptions){file, 100 * MIB, -1})};
    for (size_t i = 0; i < G_N_ELEMENTS(caches); i++) {
        cr_assert_leq(cache_room(caches[i]), 48 * MIB);
        cr_assert_eq(cost(caches[i], "a", SIZE), SIZE);
        cr_assert_eq(cost(caches[i], "a", SIZE), 0);
        cr_assert_eq(cost(caches[i], "large", 60 * MIB), 60 * MIB);
        cache_close(caches[i]);
    }
    cr_assert_eq(fake_disk_usage(), 0);
}

Test(page_store, a_link_in_the_folder_s_place_is_not_trusted)
{
    g_autofree char *link = g_build_filename(fake.folder, "ckptfs-v1", NULL);
    cr_assert_eq(symlink(".", link), 0);
    cr_assert_eq(cost_of_a_mount(100 * MIB), SIZE);
    cr_assert_eq(unlink(link), 0);
    cr_assert_eq(fake_disk_usage(), 0);
}

Test(page_store, a_fact_comes_back_exactly_or_not_at_all)
{
    Cache *cache = fake_cache(100 * MIB);
    const char *facts[] = {"a rather long fact, to begin with", "", "a shorter fact"};
    for (size_t i = 0; i < G_N_ELEMENTS(facts); i++) {
        g_autoptr(GBytes) fact = g_bytes_new(facts[i], strlen(facts[i]));
        cache_put_metadata(cache, "key", fact);
        g_autoptr(GBytes) recalled = cache_get_metadata(cache, "key");
        cr_assert(recalled && g_bytes_equal(fact, recalled));
    }
    cr_assert_null(cache_get_metadata(cache, "other key"));
    damage_files(HOLLOW);
    cr_assert_null(cache_get_metadata(cache, "key"));
    cache_close(cache);
}
