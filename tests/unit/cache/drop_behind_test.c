#include "base/request.h"
#include "cache/fake.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

TestSuite(drop_behind, .init = fake_set_up, .fini = fake_tear_down);

static unsigned count_segments_in_memory(void)
{
    g_autoptr(GPtrArray) files = fake_files();
    unsigned count = 0;
    for (guint i = 0; i < files->len; i++) {
        int fd = open(files->pdata[i], O_RDONLY);
        void *middle = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, CACHE_SEGMENT / 2);
        unsigned char state = 0;
        cr_assert_eq(mincore(middle, 1, &state), 0);
        count += state & 1;
        munmap(middle, 1);
        close(fd);
    }
    return count;
}

Test(drop_behind, frees_only_what_the_kernel_has_whole_and_keeps_it_on_the_disk)
{
    struct statfs disk;
    cr_assert_eq(statfs(fake.folder, &disk), 0);
    if (disk.f_type == TMPFS_MAGIC)
        cr_skip_test("the temporary folder is memory");
    Cache *cache = cache_open(&(CacheOptions){fake.folder, 100 * MIB, 0});
    Blob *blob = fake_open(cache, "a", 4 * CACHE_SEGMENT);
    cr_assert(fake_read_all(blob));
    cr_assert_eq(count_segments_in_memory(), 4);

    /* Backwards, so that the segment that lacks a byte would go before the others. */
    context_get()->drops_behind = true;
    cr_assert(fake_read(blob, CACHE_SEGMENT - 1, 2 * CACHE_SEGMENT, NULL));
    cr_assert(fake_read(blob, CACHE_SEGMENT + 5, CACHE_SEGMENT - 5, NULL));
    cr_assert(fake_read(blob, CACHE_SEGMENT - 5, 0, NULL));
    context_get()->drops_behind = false;
    for (int tries = 0; tries < 6000 && count_segments_in_memory() > 2; tries++)
        g_usleep(10000);
    cr_assert_eq(count_segments_in_memory(), 2);

    cr_assert(fake_read_all(blob));
    cr_assert_eq(fake.bytes, 4 * CACHE_SEGMENT);
    blob_unref(blob);
    cache_close(cache);
}
