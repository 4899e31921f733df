#include "upload/local/discover.h"

#include "archive/archive.h"
#include "base/path.h"
#include "run/run.h"

#define DCP_METADATA ".metadata"

static bool is_passed_over(const Discovery *discovery, const Dir *parent, const Entry *entry)
{
    if (pattern_matches(&temporary_name, entry->name))
        return true;
    if (entry->kind != ENTRY_DIR)
        return entry->kind != ENTRY_FILE ||
               (*entry->name == '.' && !g_str_equal(entry->name, DCP_METADATA));
    g_autofree char *folder = g_build_filename(parent->name, entry->name, NULL);
    return entry->link || g_str_equal(entry->name, ".git") ||
           g_strcmp0(folder, discovery->state_folder) == 0;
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

/* Sets *listing if the folder had to be listed and is no checkpoint. */
static bool is_checkpoint_folder(const Discovery *discovery, Dir *parent, const Entry *entry,
                                 Listing **listing, GError **error)
{
    g_auto(Name) name;
    name_parse(entry->name, true, discovery->options->pattern, &name);
    g_autoptr(GError) failure = NULL;
    g_autoptr(Checkpoint) checkpoint =
        name.role == ROLE_NONE
            ? NULL
            : checkpoint_open(parent, entry, &name, discovery->options, &failure);
    if (checkpoint || !error_ignore_permanent(error, &failure))
        return checkpoint != NULL;
    g_autoptr(Dir) dir = dir_open_dir(parent, entry);
    g_autoptr(Listing) inside = dir_list(dir, error);
    if (inside && is_only_shards(discovery, inside))
        return true;
    *listing = g_steal_pointer(&inside);
    return false;
}

typedef struct {
    const Discovery *discovery;
    const Visitor *visitor;
    bool is_deep;
} Walk;

static void report(const Walk *walk, const char *path, const GError *failure)
{
    if (failure && !error_is(failure, CKPT_ERROR_STALE) && walk->visitor->failed)
        walk->visitor->failed(path, failure, walk->visitor->data);
}

static void visit(const Walk *walk, UnitKind kind, const char *folder, Dir *dir,
                  const Listing *listing, const Entry *entry)
{
    g_autofree char *path = g_build_path("/", folder, entry->name, NULL);
    g_autoptr(GError) failure = NULL;
    g_autoptr(UploadUnit) unit =
        unit_new(kind, path, dir, listing, entry, walk->discovery->top->name, &failure);
    if (unit)
        walk->visitor->found(unit, walk->visitor->data);
    report(walk, path, failure);
}

static void walk_folder(const Walk *walk, const char *folder, Dir *dir, const Listing *listing);

static bool walk_subfolder(const Walk *walk, const char *folder, Dir *dir, const Listing *listing,
                           const Entry *entry)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Listing) inside = NULL;
    if (is_checkpoint_folder(walk->discovery, dir, entry, &inside, &failure)) {
        visit(walk, UNIT_FOLDER, folder, dir, listing, entry);
        return true;
    }
    g_autofree char *path = g_build_path("/", folder, entry->name, NULL);
    g_autoptr(Dir) child = dir_open_dir(dir, entry);
    if (inside && walk->is_deep)
        walk_folder(walk, path, child, inside);
    /* Others' folders, such as lost+found, are none of our business. */
    if (!error_is(failure, CKPT_ERROR_DENIED) || discover_may_hold(walk->discovery, path))
        report(walk, path, failure);
    return false;
}

static void walk_folder(const Walk *walk, const char *folder, Dir *dir, const Listing *listing)
{
    g_autoptr(GPtrArray) loose = g_ptr_array_new();
    bool is_run = shards_detect(listing) != NULL;
    for (size_t i = 0; i < listing->count; i++) {
        const Entry *entry = &listing->entries[i];
        if (is_passed_over(walk->discovery, dir, entry))
            continue;
        if (entry->kind == ENTRY_DIR) {
            is_run |= walk_subfolder(walk, folder, dir, listing, entry);
        } else if (is_checkpoint_file(walk->discovery, dir, entry)) {
            visit(walk, UNIT_FILE, folder, dir, listing, entry);
            is_run = true;
        } else {
            g_ptr_array_add(loose, (void *)entry);
        }
    }
    for (guint i = 0; is_run && walk->is_deep && i < loose->len; i++)
        visit(walk, UNIT_LOOSE, folder, dir, listing, loose->pdata[i]);
}

static void walk_from(const Walk *walk, const char *path)
{
    g_autoptr(Dir) dir = dir_ref(walk->discovery->top);
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++) {
        g_autoptr(Dir) parent = dir;
        dir = dir_open_dir(parent, &(Entry){.name = *name, .kind = ENTRY_DIR});
    }
    g_autoptr(GError) failure = NULL;
    g_autoptr(Listing) listing = dir_list(dir, &failure);
    if (listing)
        walk_folder(walk, path, dir, listing);
    report(walk, path, failure);
}

void discover_walk(const Discovery *discovery, const Visitor *visitor)
{
    walk_from(&(Walk){discovery, visitor, true}, "");
}

void discover_walk_run(const Discovery *discovery, const char *path, const Visitor *visitor)
{
    walk_from(&(Walk){discovery, visitor, false}, path);
}

UploadUnit *discover_locate(const Discovery *discovery, const char *path)
{
    g_autoptr(Dir) dir = dir_ref(discovery->top);
    g_autoptr(Listing) listing = dir_list(dir, NULL);
    for (const char *start = path; listing; start += strcspn(start, "/") + 1) {
        g_autofree char *own = g_strndup(path, (size_t)(start - path) + strcspn(start, "/"));
        const Entry *entry = listing_find(listing, path_base_name(own));
        if (!entry || is_passed_over(discovery, dir, entry))
            return NULL;
        g_autoptr(Listing) inside = NULL;
        bool is_file = entry->kind != ENTRY_DIR;
        if (is_file || is_checkpoint_folder(discovery, dir, entry, &inside, NULL)) {
            UnitKind kind = !is_file                                    ? UNIT_FOLDER
                            : is_checkpoint_file(discovery, dir, entry) ? UNIT_FILE
                                                                        : UNIT_LOOSE;
            return unit_new(kind, own, dir, listing, entry, discovery->top->name, NULL);
        }
        if (g_str_equal(own, path))
            return NULL;
        g_autoptr(Dir) parent = dir;
        dir = dir_open_dir(parent, entry);
        listing_unref(listing);
        listing = g_steal_pointer(&inside);
    }
    return NULL;
}

bool discover_may_hold(const Discovery *discovery, const char *path)
{
    if (file_format_of(path) || archive_stem_length(path_base_name(path)))
        return true;
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **text = names; *text; text++) {
        g_auto(Name) name;
        name_parse(*text, true, discovery->options->pattern, &name);
        if (name.role != ROLE_NONE)
            return true;
    }
    return false;
}

int64_t discover_step(const Discovery *discovery, const UploadUnit *unit)
{
    const char *text = path_base_name(unit->path);
    g_auto(Name) name, packed = {0};
    name_parse(text, unit->kind == UNIT_FOLDER, discovery->options->pattern, &name);
    if (name.role == ROLE_NUMBERED)
        return name.step;
    return parse_as_archive(discovery, text, &packed) && packed.role == ROLE_NUMBERED ? packed.step
                                                                                      : -1;
}

bool discover_check(const Discovery *discovery, const UploadUnit *unit, bool in_run, GError **error)
{
    const char *text = path_base_name(unit->path);
    g_autoptr(Run) run = in_run ? run_open(unit->parent, discovery->options, NULL) : NULL;
    const Candidate *candidate = run ? run_find(run, text) : NULL;
    if (candidate)
        return run_get_complete(run, candidate, error) != NULL;
    g_autoptr(Listing) listing = dir_list(unit->parent, error);
    if (!listing)
        return false;
    const Entry *entry = listing_find(listing, text);
    if (!entry)
        return fail(error, CKPT_ERROR_STALE, "%s: was removed", unit->path);
    g_auto(Name) name;
    name_parse(text, entry->kind == ENTRY_DIR, discovery->options->pattern, &name);
    g_autoptr(Checkpoint) checkpoint =
        checkpoint_open(unit->parent, entry, &name, discovery->options, error);
    return checkpoint && checkpoint_check(checkpoint, error);
}
