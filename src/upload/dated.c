#include "upload/dated.h"

#include "base/memo.h"

#include <inttypes.h>

typedef struct {
    Dir base;
    Dir *inner;
    Journal *journal;
    char *path;
} Dated;

static JournalEntry find_record(const Dated *dir, const Entry *entry)
{
    g_autofree char *path = g_build_path("/", dir->path, entry->name, NULL);
    JournalEntry record = journal_get(dir->journal, path);
    if (!record.mtime || g_strcmp0(record.version, entry->version) != 0)
        journal_entry_clear(&record);
    return record;
}

typedef struct {
    const Dated *dir;
    const Listing *listing;
} Dating;

static void *build_listing(void *input, size_t *cost, G_GNUC_UNUSED GError **error)
{
    const Dating *dating = input;
    Listing *dated = listing_new();
    for (size_t i = 0; i < dating->listing->count; i++) {
        Entry entry = dating->listing->entries[i];
        g_auto(JournalEntry) record = find_record(dating->dir, &entry);
        entry.mtime = record.mtime ? record.mtime : entry.mtime;
        listing_add(dated, &entry);
    }
    *cost = listing_cost(listing_finish(dated));
    return dated;
}

static Listing *dated_list(Dir *self, GError **error)
{
    static const MemoKind kind = {.build = build_listing,
                                  .ref = (MemoRef)listing_ref,
                                  .unref = (GDestroyNotify)listing_unref};
    const Dated *dir = (Dated *)self;
    g_autoptr(Listing) listing = dir_list(dir->inner, error);
    if (!listing)
        return NULL;
    g_autofree char *key = g_strdup_printf("%" PRIu64 " %s %s", journal_generation(dir->journal),
                                           listing->digest, self->id);
    return memo_get(&kind, key, &(Dating){dir, listing}, error);
}

/* A store may know a version by its time. */
static Blob *dated_open_blob(Dir *self, const Entry *entry, GError **error)
{
    const Dated *dir = (Dated *)self;
    g_auto(JournalEntry) record = find_record(dir, entry);
    Entry stored = *entry;
    stored.mtime = record.mtime ? record.stored_time : entry->mtime;
    return dir_open_blob(dir->inner, &stored, error);
}

static void dated_destroy(Dir *self)
{
    dir_unref(((Dated *)self)->inner);
    g_free(((Dated *)self)->path);
}

static Dir *dated_open_dir(Dir *self, const Entry *entry);

/* Takes `inner` and `path`. */
static Dir *wrap(Dir *inner, Journal *journal, char *path)
{
    static const DirOps ops = {.list = dated_list,
                               .open_dir = dated_open_dir,
                               .open_blob = dated_open_blob,
                               .destroy = dated_destroy};
    Dated *dir = dir_new(sizeof *dir, &ops, inner->name, inner->id);
    dir->inner = inner;
    dir->journal = journal;
    dir->path = path;
    return &dir->base;
}

static Dir *dated_open_dir(Dir *self, const Entry *entry)
{
    const Dated *dir = (Dated *)self;
    return wrap(dir_open_dir(dir->inner, entry), dir->journal,
                g_build_path("/", dir->path, entry->name, NULL));
}

Dir *dated_new(Dir *top, void *journal)
{
    return wrap(top, journal, g_strdup(""));
}
