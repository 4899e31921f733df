#include "shards/shards.h"

#include "base/memo.h"
#include "format/reader.h"
#include "shards/subfolders.h"

static const ShardFormat *const formats[] = {
    &universal_format, &zero_format, &dcp_format,   &verl_format,
    &hf_pieces_format, &hf_format,   &orbax_format, NULL};

const ShardFormat *shards_detect(const Listing *listing)
{
    for (const ShardFormat *const *format = formats; *format; format++)
        if ((*format)->detect(listing))
            return *format;
    return NULL;
}

typedef struct {
    const ShardFormat *format;
    Dir *dir;
    const Listing *listing;
} Opening;

static void *build(void *input, size_t *cost, GError **error)
{
    const Opening *opening = input;
    State *state = opening->format->open(opening->dir, opening->listing, error);
    if (state)
        *cost = state_cost(state);
    return state;
}

static bool append_subfolders(Dir *dir, const Listing *listing, GString *version, GError **error)
{
    g_autoptr(GArray) folders = subfolders_list(dir, listing, error);
    for (guint i = 1; folders && i < folders->len; i++)
        g_string_append(version, g_array_index(folders, Subfolder, i).listing->digest);
    return folders != NULL;
}

State *shards_open(const ShardFormat *format, Dir *dir, const Listing *listing, GError **error)
{
    static const MemoKind kind = {
        .build = build, .ref = (MemoRef)state_ref, .unref = (GDestroyNotify)state_unref};
    g_autoptr(GString) key = g_string_append(g_string_new(listing->digest), dir->id);
    if (format->has_subfolders && !append_subfolders(dir, listing, key, error))
        return NULL;
    return memo_get(&kind, key->str, &(Opening){format, dir, listing}, error);
}

State *shards_open_values(const ShardFormat *format, Dir *dir, const Listing *listing,
                          GError **error)
{
    return format->open_values ? format->open_values(dir, listing, error)
                               : shards_open(format, dir, listing, error);
}

State *shards_open_masters(const ShardFormat *format, Dir *dir, const Listing *listing,
                           GError **error)
{
    g_autoptr(State) stored = shards_open(format, dir, listing, error);
    return stored && format->open_masters ? format->open_masters(stored, error)
                                          : g_steal_pointer(&stored);
}
