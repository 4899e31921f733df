#include "fuse/alias/load.h"

#include "base/text.h"

/* A loader may open a file several times in a row, but not for this long. */
#define BURST (5 * G_TIME_SPAN_SECOND)
/* It may also go through its shards this often: for their headers, their sizes and their data. */
#define PASSES 3

/* Opens are numbered from 1. */
typedef struct {
    guint64 first, last, count;
    gint64 first_time;
} File;

struct Load {
    GHashTable *files; /* By name. */
    guint64 opens;
    guint64 last_tensors;   /* The last open of a file of tensors, or 0. */
    guint64 first_repeated; /* Of the files that were opened again, the least `first`; or 0. */
    guint repeated;         /* How many those are. */
};

Load *load_new(void)
{
    Load *load = g_new0(Load, 1);
    load->files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return load;
}

void load_free(Load *load)
{
    if (load)
        g_hash_table_unref(load->files);
    g_free(load);
}

bool load_is_tensor_file(const char *name)
{
    static Pattern tensors = {
        .source = "^$|\\.(?:safetensors|bin|pth?|ckpt|distcp|tar|pkl|npz|npy|gguf|msgpack|h5)$"};
    return pattern_matches(&tensors, name);
}

void load_add(Load *load, const char *name, gint64 now)
{
    File *file = g_hash_table_lookup(load->files, name);
    load->opens++;
    if (!file) {
        file = g_memdup2(&(File){.first = load->opens, .first_time = now}, sizeof *file);
        g_hash_table_insert(load->files, g_strdup(name), file);
    }
    file->last = load->opens;
    if (++file->count == 2 && (load->repeated++ == 0 || file->first < load->first_repeated))
        load->first_repeated = file->first;
    if (load_is_tensor_file(name))
        load->last_tensors = load->opens;
}

bool load_has(const Load *load, const char *name)
{
    return g_hash_table_contains(load->files, name);
}

bool load_has_tensors(const Load *load)
{
    return load->last_tensors > 0;
}

bool load_began_with(const Load *load, const char *name)
{
    const File *file = g_hash_table_lookup(load->files, name);
    return file && file->first == 1;
}

bool load_restarts(const Load *load, const char *name)
{
    const File *file = g_hash_table_lookup(load->files, name);
    if (!file)
        return false;
    return load_is_tensor_file(name) ? file->first == 1 && file->last < load->opens
                                     : file->last < load->last_tensors;
}

bool load_may_restart(const Load *load, const char *name, gint64 now)
{
    const File *file = g_hash_table_lookup(load->files, name);
    if (!file || now - file->first_time < BURST ||
        (load->repeated && load->first_repeated < file->first))
        return false;
    bool is_alone = load->repeated == (file->count > 1);
    return (file->first == 1 || file->count >= PASSES) && (file->last < load->opens || is_alone);
}
