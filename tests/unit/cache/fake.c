#include "cache/fake.h"

#include "store/remote_blob.h"

#include <glib/gstdio.h>

#define CHUNK 16001
#define PERIOD 1000003 /* A prime, so that no two pages are alike. */

Fake fake;
static char noise[PERIOD + CHUNK];

/* Good for CHUNK bytes. */
static const char *content(const Blob *blob, uint64_t offset)
{
    return noise + (offset + g_str_hash(blob->id)) % PERIOD;
}

static bool fake_stream(Blob *self, const Sink *sink, uint64_t len, uint64_t offset, GError **error)
{
    bool fails = ++fake.requests == fake.failing_request;
    while (fake.held && !cancel_token_is_cancelled(sink->cancel))
        g_usleep(1000);
    if (fake.down || (fails && fake.fails_at_once) || cancel_token_is_cancelled(sink->cancel))
        return fail(error, CKPT_ERROR_IO, "down");
    for (uint64_t end = offset + (fails ? len / 2 : len); offset < end; offset += CHUNK) {
        size_t count = MIN(CHUNK, end - offset);
        fake.bytes += count;
        sink->write(sink->data, content(self, offset), count);
    }
    return !fails || fail(error, CKPT_ERROR_IO, "cut");
}

static Blob *open_blob(G_GNUC_UNUSED Dir *self, const Entry *entry, G_GNUC_UNUSED GError **error)
{
    static const RemoteOps ops = {.stream = fake_stream};
    return remote_new(sizeof(RemoteBlob), &ops, entry->size, entry->name, entry->name);
}

Cache *fake_cache(int64_t capacity)
{
    return cache_open(&(CacheOptions){fake.folder, capacity, -1});
}

Blob *fake_open(Cache *cache, const char *name, uint64_t size)
{
    static const DirOps ops = {.open_blob = open_blob};
    g_autoptr(Dir) remote = dir_new(sizeof(Dir), &ops, "fake", "fake");
    g_autoptr(Dir) cached = cache_wrap(cache, remote);
    return dir_open_blob(cached, &(Entry){.name = name, .size = size}, NULL);
}

bool fake_read(Blob *blob, size_t len, uint64_t offset, GError **error)
{
    g_autofree char *buf = g_malloc(len);
    if (!blob_read(blob, buf, len, offset, error))
        return false;
    for (size_t done = 0; done < len; done += CHUNK) {
        if (memcmp(buf + done, content(blob, offset + done), MIN(CHUNK, len - done)) != 0)
            g_error("%s has a wrong byte", blob->name);
    }
    return true;
}

bool fake_read_all(Blob *blob)
{
    const size_t step = 300000;
    for (uint64_t offset = 0; offset < blob->size; offset += step) {
        if (!fake_read(blob, MIN(step, blob->size - offset), offset, NULL))
            return false;
    }
    return true;
}

void fake_await_requests(unsigned count)
{
    while (fake.requests < count)
        g_usleep(1000);
}

static void find(const char *path, GPtrArray *files, GPtrArray *folders)
{
    g_autoptr(GDir) dir = g_dir_open(path, 0, NULL);
    for (const char *name; dir && (name = g_dir_read_name(dir));) {
        g_autofree char *child = g_build_filename(path, name, NULL);
        find(child, files, folders);
    }
    if (!dir || folders)
        g_ptr_array_add(dir ? folders : files, g_strdup(path));
}

GPtrArray *fake_files(void)
{
    GPtrArray *files = g_ptr_array_new_with_free_func(g_free);
    find(fake.folder, files, NULL);
    return files;
}

uint64_t fake_disk_usage(void)
{
    g_autoptr(GPtrArray) files = fake_files();
    uint64_t total = 0;
    for (guint i = 0; i < files->len; i++) {
        GStatBuf info;
        if (g_stat(files->pdata[i], &info) == 0)
            total += (uint64_t)info.st_blocks * 512;
    }
    return total;
}

void fake_set_up(void)
{
    fake.folder = g_dir_make_tmp("ckptfs-cache-XXXXXX", NULL);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (size_t i = 0; i < PERIOD; i++)
        noise[i] = (char)g_rand_int(random);
    memcpy(noise + PERIOD, noise, CHUNK);
}

void fake_tear_down(void)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    find(fake.folder, paths, paths);
    for (guint i = 0; i < paths->len; i++)
        g_remove(paths->pdata[i]);
}
