/* Whether the parts that nodes have stored make a whole save. */
#include "upload/send/upload.h"

#include "base/path.h"
#include "checkpoint/checkpoint.h"
#include "upload/local/writes.h"

#define TRIES 8

/* Some of the plain files of a name, as a folder. */
typedef struct {
    Dir base;
    const Upload *upload;
    FileSet *files;
    char *path;
} PartsDir;

static Listing *parts_list(Dir *self, G_GNUC_UNUSED GError **error)
{
    const PartsDir *dir = (PartsDir *)self;
    Listing *listing = listing_new();
    FOR_EACH_FILE(file, dir->files)
    {
        const char *rest = file->is_folder ? NULL : path_within(file->path, dir->path);
        g_autofree char *name = rest ? g_strndup(rest, strcspn(rest, "/")) : NULL;
        if (rest && strchr(rest, '/'))
            listing_add(listing, &(Entry){.name = name, .kind = ENTRY_DIR});
        else if (rest)
            listing_add(listing, &(Entry){name, .size = (uint64_t)file->size, .mtime = file->mtime,
                                          .version = file->version});
    }
    return listing_finish(listing);
}

static Dir *parts_open_dir(Dir *self, const Entry *entry)
{
    const PartsDir *dir = (PartsDir *)self;
    PartsDir *child = dir_new_child(sizeof *child, self, entry->name);
    child->upload = dir->upload;
    child->files = dir->files;
    child->path = path_join(dir->path, entry->name);
    return &child->base;
}

static Blob *parts_open_blob(Dir *self, const Entry *entry, GError **error)
{
    const PartsDir *dir = (PartsDir *)self;
    g_autofree char *path = path_join(dir->path, entry->name);
    for (guint i = 0; i < dir->upload->items->len; i++) {
        const Item *item = dir->upload->items->pdata[i];
        if (g_str_equal(item->saved.path, path) && !item->gives_way)
            return blob_ref(item->content);
    }
    const StoredName *stored = dir->upload->session->stored;
    return stored_name_open(stored, file_set_find(stored->plain, path), error);
}

static void parts_destroy(Dir *self)
{
    g_free(((PartsDir *)self)->path);
}

static Dir *parts_dir_new(const Upload *upload, FileSet *files)
{
    const StoredName *stored = upload->session->stored;
    static const DirOps ops = {.list = parts_list,
                               .open_dir = parts_open_dir,
                               .open_blob = parts_open_blob,
                               .destroy = parts_destroy};
    g_autoptr(Dir) plain = store_folder(stored->parent, stored->name);
    PartsDir *dir = dir_new(sizeof *dir, &ops, plain->name, plain->id);
    dir->upload = upload;
    dir->files = files;
    dir->path = g_strdup("");
    return &dir->base;
}

/* The checkpoint of the same series that comes just before `name` in `listing`, or NULL. */
static const Entry *find_predecessor(const Listing *listing, const char *name)
{
    const Entry *found = NULL;
    for (size_t i = 0; listing && i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        if (entry->kind == ENTRY_DIR && paths_are_twins(entry->name, name) &&
            strverscmp(entry->name, name) < 0 &&
            (!found || strverscmp(entry->name, found->name) > 0))
            found = entry;
    }
    return found;
}

/* The same in a local run, by the names alone, as it may have thousands. */
static Listing *list_predecessor(const Dir *run, const char *name)
{
    Listing *listing = listing_new();
    g_autoptr(GDir) dir = g_dir_open(run->name, 0, NULL);
    g_autofree char *nearest = NULL;
    for (const char *other; dir && (other = g_dir_read_name(dir));) {
        if (!paths_are_twins(other, name) || strverscmp(other, name) >= 0 ||
            (nearest && strverscmp(other, nearest) < 0))
            continue;
        g_free(nearest);
        nearest = g_strdup(other);
    }
    if (nearest)
        listing_add(listing, &(Entry){.name = nearest, .kind = ENTRY_DIR});
    return listing_finish(listing);
}

/* A trainer that has written a marker last in earlier checkpoints has not finished one without.
 * One that only lacks a kind of state, such as the optimizer, may be meant so. */
static bool check_marker(const UploadContext *context, const char *path,
                         const Checkpoint *checkpoint, bool *is_smaller, GError **error)
{
    if (checkpoint->step < 0 || !checkpoint_may_lack(checkpoint))
        return true;
    g_autofree char *run = path_parent(path);
    g_autoptr(Dir) dir = store_folder(context->discovery.top, run);
    g_autoptr(Listing) local = list_predecessor(dir, checkpoint->name);
    g_auto(LastSeen) seen = writes_last_seen(context, path);
    const Entry *entry = find_predecessor(local, checkpoint->name);
    if (!entry && (entry = find_predecessor(seen.listing, checkpoint->name))) {
        g_autoptr(Dir) top = cache_wrap(context->discovery.options->cache, context->target->top);
        dir_unref(dir);
        dir = store_folder(top, run);
    }
    if (!entry)
        return true;
    g_auto(Name) name;
    name_parse(entry->name, true, checkpoint->options->pattern, &name);
    g_autoptr(GError) failure = NULL;
    g_autoptr(Checkpoint) earlier =
        checkpoint_open(dir, entry, &name, checkpoint->options, &failure);
    const char *missing = earlier ? checkpoint_lacks_marker(checkpoint, earlier) : NULL;
    *is_smaller = earlier && checkpoint_lacks_kinds(checkpoint, earlier);
    if (missing)
        return fail(error, CKPT_ERROR_INCOMPLETE,
                    "%s: lacks %s, which the trainer writes last and %s has; let the save finish",
                    path, missing, entry->name);
    return error_is(failure, CKPT_ERROR_STALE) || error_ignore_permanent(error, &failure);
}

/* Such as the random state of a node that holds no weights. */
static bool has_only_ranks(const Listing *listing)
{
    bool has_rank = false;
    for (size_t i = 0; i < listing->count; i++) {
        const char *name = listing->entries[i].name;
        if (listing->entries[i].kind == ENTRY_DIR || !name_holds_state(name))
            continue;
        if (file_role(name) == FILE_SHARD || !strpbrk(name, "0123456789"))
            return false;
        has_rank = true;
    }
    return has_rank;
}

typedef struct {
    FormatVerdict verdict;
    char *reason;
    bool is_sharded;    /* An index or the like says which shards there are... */
    bool has_all_ranks; /* ...and that covers the optimizer. */
} Judgement;

static bool judge(const UploadContext *context, const char *path, Dir *dir, Judgement *judgement,
                  GError **error)
{
    Entry entry = {.name = path_base_name(path), .kind = ENTRY_DIR};
    g_auto(Name) name;
    const RunOptions *options = discover_parse(&context->discovery, path, true, &name);
    g_autoptr(GError) failure = NULL;
    g_autoptr(Checkpoint) checkpoint = checkpoint_of_folder(dir, &entry, &name, options, &failure);
    const Layout *layout = checkpoint ? checkpoint->layout : NULL;
    bool is_known =
        layout && (layout->weights.entry || layout->sharded || layout->unsupported ||
                   layout->weight_candidates->len || has_only_ranks(layout_top(layout)->listing));
    bool is_smaller = false;
    if (checkpoint && check_marker(context, path, checkpoint, &is_smaller, &failure) && is_known)
        checkpoint_check(checkpoint, &failure);
    *judgement =
        (Judgement){.verdict = is_known && !is_smaller ? FORMATS_COMPLETE : FORMATS_CANNOT_TELL};
    if (error_is(failure, CKPT_ERROR_INCOMPLETE)) {
        judgement->verdict = FORMATS_INCOMPLETE;
        judgement->reason = g_strdup(failure->message);
    } else if (!failure && layout && layout->sharded) {
        judgement->is_sharded = true;
        judgement->has_all_ranks = layout->masters || layout->sharded->shards->resumes;
    }
    return error_ignore_permanent(error, &failure);
}

bool whole_judge_local(const UploadContext *context, const UploadUnit *unit, FormatVerdict *verdict,
                       char **reason, GError **error)
{
    g_autoptr(Dir) dir = store_folder(unit->parent, path_base_name(unit->path));
    Judgement judgement = {0};
    bool ok = judge(context, unit->path, dir, &judgement, error);
    *verdict = judgement.verdict;
    *reason = judgement.reason;
    return ok;
}

static bool is_numbered(const SavedFile *file)
{
    return file->is_state && strpbrk(file->path, "0123456789");
}

static bool has_twin(FileSet *files, const SavedFile *other)
{
    FOR_EACH_FILE(file, files)
    if (file->is_state && paths_are_twins(file->path, other->path))
        return true;
    return false;
}

bool whole_check_covers(const Upload *upload, FileSet *part, FileSet *old, GError **error)
{
    bool may_have_peers = false;
    const char *node = NULL;
    FOR_EACH_FILE(file, part)
    may_have_peers |= is_numbered(file);
    FOR_EACH_FILE(file, old)
    {
        may_have_peers |= file->is_state && node && file->node && !g_str_equal(node, file->node);
        node = file->is_state && file->node ? file->node : node;
    }
    FOR_EACH_FILE(file, old)
    {
        bool may_come =
            upload->is_folder ? may_have_peers || is_numbered(file) : has_twin(part, file);
        if (file->is_state && *file->path && !file_set_find(part, file->path) && !may_come &&
            !upload->name.has_arrived)
            return fail(error, CKPT_ERROR_INCOMPLETE,
                        "%s: is incomplete: it lacks the %s that an earlier save left in %s; let "
                        "the save finish, rename the folder, or remove it and sync before saving",
                        upload->unit->path, file->path, upload->context->target->top->name);
    }
    return true;
}

/* The save that this node's part belongs to, as far as it is stored. */
typedef struct {
    Upload *upload;
    const StoredName *stored;
    bool extends, has_others;
    Save save;
    char *reason; /* Why it is not whole. */
} WholeSave;

static bool is_in_place(FileSet *files, FileSet *place)
{
    FOR_EACH_FILE(file, files)
    if (file->is_state && !file_set_has_version(place, file))
        return false;
    return true;
}

static void add_part(WholeSave *assembly, const Save *part)
{
    Arena *arena = assembly->upload->session->arena;
    FOR_EACH_FILE(file, part->files)
    if (file_set_has_version(assembly->stored->plain, file) ||
        (file->is_folder && (part == &assembly->upload->session->own.part ||
                             !file_set_find(assembly->save.files, file->path))))
        if (!file_set_has_version(assembly->save.files, file) || file->is_state)
            file_set_add(arena, assembly->save.files, file);
    assembly->save.time = MAX(assembly->save.time, part->time);
}

static bool is_sibling(const WholeSave *assembly, const Record *record)
{
    const Upload *upload = assembly->upload;
    const Record *holder = assembly->stored->holder;
    return upload->is_folder && !session_is_own(upload->session, record->node) &&
           (!holder || !assembly->stored->save || record->part.time > holder->save.time ||
            (assembly->extends && !is_in_place(record->part.files, holder->save.files))) &&
           attempt_is_same_save(&record->part.attempt, &upload->attempt);
}

static void add_siblings(WholeSave *assembly)
{
    const GPtrArray *records = assembly->stored->records;
    for (guint i = 0; i < records->len; i++) {
        const Record *record = records->pdata[i];
        if (!is_sibling(assembly, record) || !record->part.is_done ||
            !is_in_place(record->part.files, assembly->stored->plain))
            continue;
        add_part(assembly, &record->part);
        assembly->has_others = true;
    }
    for (guint i = 0; i < records->len && !assembly->extends; i++) {
        const Record *record = records->pdata[i];
        FOR_EACH_FILE(file, is_sibling(assembly, record) ? record->part.files : NULL)
        if (file->is_state && !file_set_find(assembly->save.files, file->path) && !assembly->reason)
            assembly->reason = g_strdup_printf("another node is still to store %s", file->path);
    }
}

/* With fewer ranks than before, only the new save's index can say that none is missing. */
static void check_replaces_all(WholeSave *assembly, const Judgement *judgement)
{
    const StoredName *stored = assembly->stored;
    bool is_there = stored->state == SAVE_SHOWN ||
                    (stored->state == SAVE_REMOVED && assembly->save.time < stored->removal.time);
    const SavedFile *missing = NULL;
    bool is_vouched_for = judgement->has_all_ranks, has_twins = true;
    FOR_EACH_FILE(file, is_there && !assembly->extends ? stored->files : NULL)
    {
        if (!file->is_state || !*file->path || file_set_find(assembly->save.files, file->path) ||
            (assembly->upload->name.has_arrived && !has_twin(assembly->save.files, file) &&
             (!file->node || session_is_own(assembly->upload->session, file->node) ||
              !is_numbered(file))))
            continue;
        missing = missing ? missing : file;
        has_twins &= has_twin(assembly->save.files, file);
        is_vouched_for |=
            judgement->is_sharded && file_role(path_base_name(file->path)) == FILE_SHARD;
    }
    if (missing && !(has_twins && is_vouched_for))
        assembly->reason = g_strdup_printf("no node has yet stored its %s anew", missing->path);
}

/* Sorts the plain files that no part has: they stay with the name, or are dropped from it. */
static void settle_the_rest(WholeSave *assembly)
{
    const StoredName *stored = assembly->stored;
    Arena *arena = assembly->upload->session->arena;
    bool starts_afresh = assembly->upload->name.was_emptied || stored->state >= SAVE_REMOVED;
    FOR_EACH_FILE(plain, stored->plain)
    {
        const SavedFile *shown = file_set_find(stored->files, plain->path);
        if (file_set_find(assembly->save.files, plain->path))
            continue;
        bool stays =
            file_set_has_version(stored->files, plain) && !plain->is_state && !starts_afresh;
        file_set_add(arena, stays ? assembly->save.files : assembly->save.dropped,
                     stays ? shown : plain);
    }
}

static bool assemble(WholeSave *assembly, GError **error)
{
    Upload *upload = assembly->upload;
    Session *session = upload->session;
    const StoredName *stored = assembly->stored = session->stored;
    const Save *part = &session->own.part;
    assembly->extends = stored->save && conflicts_extends(upload, part->files);
    assembly->save = (Save){.replaces = part->replaces,
                            .attempt = part->attempt,
                            .files = file_set_new(session->arena),
                            .dropped = file_set_new(session->arena)};
    if (assembly->extends) {
        Save before = session->own.save;
        assembly->save = *session_revise(session);
        session->own.save = before;
    } else if (stored->holder && stored->holder->save.time >= part->time) {
        assembly->reason = g_strdup("a later save has taken its place");
    }
    if (!is_in_place(part->files, stored->plain) && !assembly->reason)
        assembly->reason = g_strdup("another job has replaced a file of it");
    add_part(assembly, part);
    add_siblings(assembly);
    Judgement judgement = {0};
    if (upload->is_folder && !assembly->extends && !assembly->reason) {
        g_autoptr(Dir) parts = parts_dir_new(upload, assembly->save.files);
        g_autoptr(Dir) dir = cache_wrap(upload->context->discovery.options->cache, parts);
        if (!judge(upload->context, upload->unit->path, dir, &judgement, error))
            return false;
        assembly->reason = judgement.reason;
    }
    if (upload->is_folder && !assembly->reason)
        check_replaces_all(assembly, &judgement);
    if (!assembly->extends)
        settle_the_rest(assembly);
    assembly->save.stored = assembly->extends && stored->save->stored
                                ? stored->save->stored
                                : upload_store_time(upload->context, upload_now());
    return true;
}

static bool has_news(const WholeSave *assembly)
{
    const Save *save = assembly->stored->save;
    bool is_new = !save || !assembly->extends;
    FOR_EACH_FILE(file, is_new ? NULL : assembly->save.files)
    is_new |= !file->is_folder && !file_set_has_version(save->files, file);
    return is_new;
}

/*
 * A node takes its part back before it replaces the files, and then looks for parts that are done.
 * So this one says that it is done before it looks at theirs: one of the two sees the other.
 */
bool whole_finish(Upload *upload, char **reason, GError **error)
{
    Session *session = upload->session;
    session->own.part.is_done = true;
    for (int try = 0; try < TRIES; try++) {
        const Save *save = session->stored->save;
        bool is_stored = save && save->time >= session->own.part.time &&
                         is_in_place(session->own.part.files, save->files);
        WholeSave assembly = {.upload = upload};
        bool is_final = is_stored && !upload->is_folder;
        if (!is_final && !assemble(&assembly, error))
            return false;
        g_autofree char *why = assembly.reason;
        bool declares = !is_final && !why && has_news(&assembly);
        if (try > 0 && !declares) {
            *reason = save && is_in_place(session->own.part.files, save->files)
                          ? NULL
                          : g_steal_pointer(&why);
            return true;
        }
        if (declares && (try > 0 || !assembly.has_others))
            session->own.save = assembly.save;
        bool has_changed;
        if (!session_write(session, error) || !session_reload(session, &has_changed, error))
            return false;
    }
    return fail(error, CKPT_ERROR_STALE, "%s: keeps changing in the store", session->path);
}
