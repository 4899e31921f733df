#include "upload/local/discover.h"

#include "archive/archive.h"
#include "base/path.h"
#include "run/run.h"
#include "saves/stored_name.h"

#include <dirent.h>

/* A folder with more names than this is not searched for a layout of shards. */
#define MOST_SHARDS 20000

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

static const RunOptions *options_for(const Discovery *discovery, const char *path)
{
    if (!discovery->local)
        return discovery->options;
    g_autofree char *in_tree = path_join(local_layer_prefix(discovery->local), path);
    return local_layer_options_for(discovery->local, in_tree);
}

/* For asking about bare names in and below the folder that holds `path`. */
static Discovery discover_at(const Discovery *discovery, const char *path)
{
    Discovery here = *discovery;
    here.options = options_for(discovery, path);
    here.local = NULL;
    return here;
}

const RunOptions *discover_parse(const Discovery *discovery, const char *path, bool is_folder,
                                 Name *name)
{
    const RunOptions *options = options_for(discovery, path);
    name_parse(path_base_name(path), is_folder, options->pattern, name);
    return options;
}

static bool ignores_name(const char *name)
{
    return file_role(name) == FILE_TEMPORARY || g_str_has_prefix(name, RECORDS_FOLDER);
}

static bool ignores_place(const Discovery *discovery, const char *path)
{
    g_autofree char *file = g_build_filename(discovery->top->name, path, NULL);
    return path_is_excluded(discovery->excluded, path) || local_is_excluded(file) ||
           (discovery->state_folder && path_is_within(file, discovery->state_folder) &&
            !g_str_equal(discovery->state_folder, discovery->top->name));
}

bool discover_ignores(const Discovery *discovery, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++)
        if (ignores_name(*name))
            return true;
    return ignores_place(discovery, path);
}

/* An archive is named like the folder that it is shown as. */
static bool parse_as_archive(const Discovery *discovery, const char *text, Name *name)
{
    g_autofree char *stem = g_strndup(text, archive_stem_length(text));
    if (*stem)
        name_parse(stem, true, discovery->options->pattern, name);
    return *stem && name->role != ROLE_NONE;
}

static bool is_checkpoint_file(const Discovery *discovery, Dir *parent, const Entry *entry)
{
    g_auto(Name) packed = {0}, name = {0};
    if (parse_as_archive(discovery, entry->name, &packed))
        return true;
    name_parse(entry->name, false, discovery->options->pattern, &name);
    if (name.role != ROLE_PLAIN || !name.format->is_ambiguous)
        return name.role != ROLE_NONE;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Checkpoint) checkpoint =
        checkpoint_open(parent, entry, &name, discovery->options, &failure);
    if (checkpoint)
        checkpoint_check(checkpoint, &failure);
    return !error_is(failure, CKPT_ERROR_ABSENT);
}

/* Such as DeepSpeed's save under a tag of the user's choosing. */
static bool is_only_shards(const Discovery *discovery, const Listing *listing)
{
    if (!shards_detect(listing))
        return false;
    for (size_t i = 0; i < listing->count; i++) {
        g_auto(Name) name = {0};
        name_parse(listing->entries[i].name, false, discovery->options->pattern, &name);
        if (listing->entries[i].kind == ENTRY_DIR || name.role == ROLE_NUMBERED)
            return false;
    }
    return true;
}

bool discover_is_checkpoint_name(const Discovery *discovery, const char *path)
{
    g_auto(Name) name;
    discover_parse(discovery, path, true, &name);
    return name.role != ROLE_NONE &&
           (name.always_checkpoint || name.role == ROLE_LAST || name.role == ROLE_BEST);
}

static bool holds_checkpoint_names(const Discovery *discovery, const Listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        g_auto(Name) name;
        name_parse(entry->name, entry->kind == ENTRY_DIR, discovery->options->pattern, &name);
        if (name.role != ROLE_NONE)
            return true;
    }
    return false;
}

/* By the names alone, so that a huge folder of other things is not listed. */
static bool may_be_shards(const Dir *dir)
{
    g_autoptr(DIR) stream = opendir(dir->name);
    g_autoptr(Listing) names = listing_new();
    size_t count = 0;
    for (const struct dirent *found; stream && (found = readdir(stream));) {
        if (++count > MOST_SHARDS || (found->d_type == DT_DIR && *found->d_name != '.'))
            return false;
        listing_add(names, &(Entry){.name = found->d_name});
    }
    return shards_detect(listing_finish(names)) != NULL;
}

/* Such as 1/checkpoint-1/, which passes for one checkpoint only until the next is saved. */
static bool is_start_of_run(const Discovery *discovery, const Checkpoint *checkpoint)
{
    const Listing *listing = layout_top(checkpoint->layout)->listing;
    bool has_checkpoint = false;
    for (size_t i = 0; i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        if (entry->kind != ENTRY_DIR && file_is_state(entry->name))
            return false;
        has_checkpoint |= entry->kind == ENTRY_DIR &&
                          !pattern_matches(&model_folder_name, entry->name) &&
                          discover_is_checkpoint_name(discovery, entry->name);
    }
    return has_checkpoint;
}

static bool is_checkpoint_folder(const Discovery *discovery, Dir *parent, const Entry *entry,
                                 GError **error)
{
    g_auto(Name) name;
    name_parse(entry->name, true, discovery->options->pattern, &name);
    g_autoptr(GError) failure = NULL;
    g_autoptr(Checkpoint) checkpoint =
        name.role == ROLE_NONE
            ? NULL
            : checkpoint_open(parent, entry, &name, discovery->options, &failure);
    if (checkpoint || !error_ignore_permanent(error, &failure))
        return checkpoint && (name.always_checkpoint || !is_start_of_run(discovery, checkpoint));
    g_autoptr(Dir) dir = dir_open_dir(parent, entry);
    bool is_named = discover_is_checkpoint_name(discovery, entry->name);
    g_autoptr(Listing) inside = is_named || may_be_shards(dir) ? dir_list(dir, error) : NULL;
    return inside && ((is_named && !holds_checkpoint_names(discovery, inside)) ||
                      is_only_shards(discovery, inside));
}

static UploadUnit *open_unit(const Discovery *discovery, UnitKind kind, const char *path, Dir *dir,
                             const Entry *entry, GError **error)
{
    return unit_new(kind, path, dir, entry, discovery->top->name, discovery->excluded, error);
}

typedef struct {
    const Discovery *discovery;
    const Visitor *visitor;
} Walk;

static void report(const Walk *walk, const char *path, const GError *failure)
{
    /* Others' folders, such as lost+found, are none of our business. */
    if (error_is(failure, CKPT_ERROR_DENIED) && *path && !discover_may_hold(walk->discovery, path))
        return;
    if (failure && !error_is(failure, CKPT_ERROR_STALE) && walk->visitor->failed)
        walk->visitor->failed(path, failure, walk->visitor->data);
}

static void visit(const Walk *walk, UnitKind kind, const char *path, Dir *dir, const Entry *entry)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(UploadUnit) unit = open_unit(walk->discovery, kind, path, dir, entry, &failure);
    if (unit && walk->visitor->found)
        walk->visitor->found(unit, walk->visitor->data);
    report(walk, path, failure);
}

static void enter(const Walk *walk, const char *path)
{
    if (walk->visitor->entered)
        walk->visitor->entered(path, walk->visitor->data);
}

/* Returns whether the entry is a checkpoint. */
static bool visit_checkpoint(const Walk *walk, const char *path, Dir *dir, const Entry *entry)
{
    bool is_folder = entry->kind == ENTRY_DIR;
    if (entry->kind == ENTRY_LINK || (is_folder && entry->link))
        return false;
    if (is_folder)
        enter(walk, path);
    g_autoptr(GError) failure = NULL;
    Discovery here = discover_at(walk->discovery, path);
    bool is_checkpoint = is_folder ? is_checkpoint_folder(&here, dir, entry, &failure)
                                   : is_checkpoint_file(&here, dir, entry);
    if (is_checkpoint)
        visit(walk, is_folder ? UNIT_FOLDER : UNIT_FILE, path, dir, entry);
    report(walk, path, failure);
    return is_checkpoint;
}

/* A folder's checkpoints come before all that lies deeper, which may be a great deal. */
static void walk_folder(const Walk *walk, const char *folder, Dir *dir, GQueue *deeper)
{
    const Visitor *visitor = walk->visitor;
    g_autoptr(GError) failure = NULL;
    g_autoptr(Listing) listing = dir_list(dir, &failure);
    report(walk, folder, failure);
    if (!listing)
        return;
    g_autoptr(GPtrArray) others = g_ptr_array_new();
    bool is_run = shards_detect(listing) != NULL;
    for (size_t i = 0; i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        g_autofree char *path = path_join(folder, entry->name);
        if (ignores_name(entry->name) || ignores_place(walk->discovery, path))
            continue;
        if (visit_checkpoint(walk, path, dir, entry))
            is_run = true;
        else if (entry->kind == ENTRY_DIR && !entry->link)
            g_queue_push_tail(deeper, g_steal_pointer(&path));
        else
            g_ptr_array_add(others, (void *)entry);
    }
    if (visitor->passed)
        visitor->passed(folder, is_run, visitor->data);
    for (guint i = 0; visitor->wants && i < others->len; i++) {
        const Entry *entry = others->pdata[i];
        g_autofree char *path = path_join(folder, entry->name);
        if (visitor->wants(path, visitor->data))
            visit(walk, UNIT_LOOSE, path, dir, entry);
    }
}

void discover_walk(const Discovery *discovery, const char *path, const Visitor *visitor)
{
    const Walk walk = {discovery, visitor};
    GQueue folders = G_QUEUE_INIT;
    enter(&walk, path);
    g_queue_push_tail(&folders, g_strdup(path));
    do {
        g_autofree char *folder = g_queue_pop_head(&folders);
        g_autoptr(Dir) dir = store_folder(discovery->top, folder);
        walk_folder(&walk, folder, dir, &folders);
    } while (folders.length && !visitor->is_shallow);
    g_queue_clear_full(&folders, g_free);
}

/* As a listing would give it, but for a link's target. */
static bool describe(const Dir *parent, const char *name, Entry *entry,
                     char version[LOCAL_VERSION_SIZE])
{
    g_autofree char *file = g_build_filename(parent->name, name, NULL);
    struct stat status, target;
    if (lstat(file, &status) != 0)
        return false;
    *entry = (Entry){.name = name, .link = S_ISLNK(status.st_mode) ? name : NULL};
    g_autofree char *text = entry->link ? g_file_read_link(file, NULL) : NULL;
    g_autofree char *leads_to = text ? g_canonicalize_filename(text, parent->name) : NULL;
    if (leads_to && !local_is_excluded(leads_to) && stat(file, &target) == 0)
        status = target;
    local_describe(&status, entry);
    local_version(&status, version);
    entry->version = entry->kind == ENTRY_FILE ? version : NULL;
    return entry->kind != ENTRY_LINK || entry->link;
}

UploadUnit *discover_locate(const Discovery *discovery, const char *path)
{
    g_autoptr(Dir) dir = dir_ref(discovery->top);
    for (const char *start = path; *path; start += strcspn(start, "/") + 1) {
        g_autofree char *own = g_strndup(path, (size_t)(start - path) + strcspn(start, "/"));
        Entry entry;
        char version[LOCAL_VERSION_SIZE];
        if (ignores_name(path_base_name(own)) || ignores_place(discovery, own) ||
            !describe(dir, path_base_name(own), &entry, version))
            return NULL;
        bool is_folder = entry.kind == ENTRY_DIR && !entry.link;
        Discovery here = discover_at(discovery, own);
        if (is_folder && is_checkpoint_folder(&here, dir, &entry, NULL))
            return open_unit(discovery, UNIT_FOLDER, own, dir, &entry, NULL);
        if (!is_folder) {
            bool is_checkpoint = entry.kind == ENTRY_FILE && is_checkpoint_file(&here, dir, &entry);
            return open_unit(discovery, is_checkpoint ? UNIT_FILE : UNIT_LOOSE, own, dir, &entry,
                             NULL);
        }
        if (g_str_equal(own, path))
            return NULL;
        g_autoptr(Dir) parent = dir;
        dir = dir_open_dir(parent, &entry);
    }
    return NULL;
}

bool discover_may_be_folder(const Discovery *discovery, const char *path)
{
    g_auto(Name) name;
    discover_parse(discovery, path, true, &name);
    return name.role != ROLE_NONE;
}

bool discover_may_be(const Discovery *discovery, const char *path)
{
    return file_format_of(path) || archive_stem_length(path_base_name(path)) ||
           (*path && discover_may_be_folder(discovery, path));
}

bool discover_may_hold(const Discovery *discovery, const char *path)
{
    if (discover_may_be(discovery, path))
        return true;
    g_autofree char *above = g_strdup(path);
    for (char *end; (end = strrchr(above, '/'));) {
        *end = '\0';
        if (discover_may_be_folder(discovery, above))
            return true;
    }
    return false;
}

int64_t discover_step(const Discovery *discovery, const char *path, bool is_folder)
{
    const char *text = path_base_name(path);
    g_auto(Name) name, packed = {0};
    Discovery here = discover_at(discovery, path);
    name_parse(text, is_folder, here.options->pattern, &name);
    if (name.role == ROLE_NUMBERED)
        return name.step;
    return parse_as_archive(&here, text, &packed) && packed.role == ROLE_NUMBERED ? packed.step
                                                                                  : -1;
}

bool discover_check(const Discovery *discovery, const UploadUnit *unit, bool in_run, GError **error)
{
    const char *text = path_base_name(unit->path);
    const RunOptions *options = options_for(discovery, unit->path);
    g_autoptr(Run) run = in_run ? run_open(unit->parent, options, NULL) : NULL;
    const Candidate *candidate = run ? run_find(run, text) : NULL;
    if (candidate)
        return run_get_complete(run, candidate, error) != NULL;
    Entry own, *entry = &own;
    char version[LOCAL_VERSION_SIZE];
    if (!describe(unit->parent, text, entry, version))
        return fail(error, CKPT_ERROR_STALE, "%s: was removed", unit->path);
    g_auto(Name) name;
    name_parse(text, entry->kind == ENTRY_DIR, options->pattern, &name);
    g_autoptr(Checkpoint) checkpoint = checkpoint_open(unit->parent, entry, &name, options, error);
    return checkpoint && checkpoint_check(checkpoint, error);
}

bool discover_same_series(const Discovery *discovery, const char *one, const char *other,
                          bool is_folder)
{
    g_auto(Name) first, second;
    discover_parse(discovery, one, is_folder, &first);
    discover_parse(discovery, other, is_folder, &second);
    return g_strcmp0(first.series, second.series) == 0;
}
