#include "upload/local/checked_dir.h"

#include "base/path.h"
#include "checkpoint/name.h"
#include "upload/local/writes.h"
#include "upload/send/upload.h"

typedef struct {
    Dir base;
    Dir *inner;
    const UploadContext *context;
    char *path;
} CheckedDir;

static Listing *checked_list(Dir *self, GError **error)
{
    return dir_list(((CheckedDir *)self)->inner, error);
}

static Blob *checked_open_blob(Dir *self, const Entry *entry, GError **error)
{
    return dir_open_blob(((CheckedDir *)self)->inner, entry, error);
}

/*
 * A save takes nothing, not even the index, from one that has no record of each file: a tar, or a
 * folder that shows although its parts were never declared whole.
 */
static bool check_stands_alone(const UploadContext *context, const UploadUnit *unit, GError **error)
{
    g_auto(JournalEntry) name = journal_get(context->journal, unit->path);
    FormatVerdict verdict;
    g_autofree char *reason = NULL;
    if (!name.is_dirty || !name.attempt.round || name.closed)
        return true;
    /* The tar may have been listed only after the name was first written, as after an outage. */
    g_auto(LastSeen) seen = writes_last_seen(context, unit->path);
    bool is_undeclared = seen.entry && seen.entry->flags & ENTRY_RECORDED && !seen.entry->origin;
    if (!name.seen_tar && !(seen.entry && seen.is_tar) && !is_undeclared)
        return true;
    return whole_judge_local(context, unit, &verdict, &reason, error) &&
           (verdict != FORMATS_INCOMPLETE || fail(error, CKPT_ERROR_INCOMPLETE, "%s", reason));
}

/* The journal knows that a file replaces another only if this node wrote that one too. */
static bool check_replaces_all(const UploadContext *context, const UploadUnit *unit, GError **error)
{
    g_auto(JournalEntry) name = journal_get(context->journal, unit->path);
    const char *old = NULL;
    bool replaces = false;
    for (guint i = 0; !name.closed && i < unit->files->len; i++) {
        const UploadFile *file = unit_file(unit, i);
        if (!name_holds_state(file->path))
            continue;
        g_auto(JournalEntry) own = journal_get(context->journal, file->path);
        if (writes_is_old(context, unit, &name, file))
            old = file->path;
        else
            replaces |= own.seen && *own.seen;
    }
    return !old || !replaces ||
           fail(error, CKPT_ERROR_INCOMPLETE,
                "%s: is incomplete: it is being saved anew, but %s is still of an earlier save; "
                "let the save finish",
                unit->path, path_within(old, unit->path));
}

static bool checked_check(Dir *self, GError **error)
{
    const CheckedDir *dir = (CheckedDir *)self;
    g_autoptr(UploadUnit) unit = discover_locate(&dir->context->discovery, dir->path);
    if (!unit || unit->kind != UNIT_FOLDER)
        return true;
    writes_observe(dir->context, unit);
    bool is_part;
    return writes_check_one_save(dir->context, unit, &is_part, error) &&
           check_replaces_all(dir->context, unit, error) &&
           check_stands_alone(dir->context, unit, error);
}

static void checked_destroy(Dir *self)
{
    dir_unref(((CheckedDir *)self)->inner);
    g_free(((CheckedDir *)self)->path);
}

static Dir *checked_open_dir(Dir *self, const Entry *entry);

/* Takes `inner` and `path`. */
static Dir *wrap(Dir *inner, const UploadContext *context, char *path)
{
    static const DirOps ops = {.list = checked_list,
                               .open_dir = checked_open_dir,
                               .open_blob = checked_open_blob,
                               .check = checked_check,
                               .destroy = checked_destroy};
    /* What has been found of the bare folder must not be remembered for this one. */
    g_autofree char *id = g_strconcat(inner->id, "\nchecked", NULL);
    CheckedDir *dir = dir_new(sizeof *dir, &ops, inner->name, id);
    dir->base.local = inner->local;
    dir->base.is_relisted = inner->is_relisted;
    dir->inner = inner;
    dir->context = context;
    dir->path = path;
    return &dir->base;
}

static Dir *checked_open_dir(Dir *self, const Entry *entry)
{
    const CheckedDir *dir = (CheckedDir *)self;
    return wrap(dir_open_dir(dir->inner, entry), dir->context, path_join(dir->path, entry->name));
}

Dir *checked_dir_new(Dir *top, void *context)
{
    return wrap(top, context, g_strdup(""));
}
