#include "tree/views/base_model.h"

#include "run/readers.h"
#include "tree/resolve.h"
#include "view/input.h"

static Checkpoint *open_model(Dir *dir, const TreeOptions *options, GError **error)
{
    /* A finished run has its final model beside its checkpoints. */
    Name name = {.role = ROLE_PLAIN, .step = -1, .always_checkpoint = true};
    g_autoptr(Checkpoint) base = checkpoint_of_folder(
        dir, &(Entry){.name = path_base_name(dir->name)}, &name, &options->run, error);
    return base && checkpoint_check(base, error) ? g_steal_pointer(&base) : NULL;
}

/* Anyone may write an adapter that names a base, so each folder on the way to it counts. */
static void limit_by_folders(Tree *tree, const char *path, Access *readers)
{
    for (char *at = g_strdup(path); at;) {
        g_autofree char *folder = at;
        g_autoptr(Node) node = tree_lookup(tree, folder, NULL);
        Access access = node ? node_access(node) : (Access){0};
        *readers = access_limit(*readers, ENTRY_FILE,
                                g_str_equal(folder, path) ? access_readers(access, ENTRY_DIR)
                                                          : access_searchers(access));
        at = *folder ? path_parent(folder) : NULL;
    }
}

/* `latest` may have moved since the adapter was trained, so only the user may name it. */
static Dir *open_in_tree(const TreeOptions *options, const char *path, bool may_move,
                         Access *readers, GError **error)
{
    /* A link could lead from here into merged/, and so back here. */
    static _Thread_local bool is_resolving;
    if (is_resolving)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: leads into a merged view", path);
    g_auto(ResolvedPath) resolved = {0};
    is_resolving = true;
    bool found = resolve_path(options->tree, "", path, &resolved, error);
    is_resolving = false;
    if (!found)
        return NULL;
    if (resolved.outside)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s: leads out of the sources", path);
    for (guint i = 0; i < resolved.hops->len; i++)
        if (g_array_index(resolved.hops, Link, i).is_volatile && !may_move)
            return fail_null(error, CKPT_ERROR_ABSENT, "%s: is a name that moves", path);
    Dir *dir = tree_open_dir(options->tree, resolved.path, error);
    if (dir)
        limit_by_folders(options->tree, resolved.path, readers);
    return dir;
}

typedef struct {
    const TreeOptions *options;
    Checkpoint *found;
    Access *readers;
} Search;

static void search_clear(Search *search)
{
    checkpoint_free(search->found);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Search, search_clear)

/* Takes `base`, or else *failure says why there is none at that place. */
static bool consider(Search *search, Checkpoint *base, GError **failure, GError **error)
{
    g_autoptr(Checkpoint) other = base;
    if (!other)
        return error_is(*failure, CKPT_ERROR_ABSENT) || error_propagate(error, failure);
    if (search->found && !g_str_equal(search->found->address, other->address))
        return fail(error, CKPT_ERROR_UNSUPPORTED, "it could be %s or %s", search->found->address,
                    other->address);
    if (!search->found)
        search->found = g_steal_pointer(&other);
    return true;
}

/* What follows a source's address in `address`; else NULL. */
static const char *within(const char *address, const Source *source)
{
    const char *top = source->store->name;
    if (g_str_has_suffix(top, "/"))
        return g_str_has_prefix(address, top) ? address + strlen(top) : NULL;
    return path_within(address, top);
}

static bool try_path(Search *search, const char *path, GError **error)
{
    g_autoptr(GError) failure = NULL;
    Access readers = *search->readers;
    g_autoptr(Dir) dir = open_in_tree(search->options, path, false, &readers, &failure);
    Checkpoint *base = dir ? open_model(dir, search->options, &failure) : NULL;
    if (base)
        *search->readers = readers;
    return consider(search, base, &failure, error);
}

static bool try_address(Search *search, const char *address, GError **error)
{
    const GPtrArray *sources = tree_sources(search->options->tree);
    for (guint i = 0; i < sources->len; i++) {
        const Source *source = sources->pdata[i];
        const char *rest = within(address, source);
        g_autofree char *path = rest ? path_join(source->name, rest) : NULL;
        if (path && !try_path(search, path, error))
            return false;
    }
    const char *mounted = search->options->mounted_top;
    const char *rest = mounted ? path_within(address, mounted) : NULL;
    return !rest || try_path(search, rest, error);
}

/* The trainer's working folder is not recorded. As a rule it is one of those above the run. */
static bool try_relative(Search *search, const Checkpoint *adapter, const char *recorded,
                         GError **error)
{
    const char *scheme = strstr(adapter->address, "://");
    size_t start = scheme ? (size_t)(scheme - adapter->address) + 2 : 0;
    g_autofree char *folder = g_strdup(adapter->address + start);
    for (char *slash; (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        g_autofree char *path = g_canonicalize_filename(recorded, *folder ? folder : "/");
        g_autofree char *address = g_strdup_printf("%.*s%s", (int)start, adapter->address, path);
        if (!try_address(search, address, error))
            return false;
    }
    g_autofree char *from_top = g_canonicalize_filename(recorded, "/");
    return search->found || strstr(recorded, "..") || try_path(search, from_top + 1, error);
}

static char *hub_cache(void)
{
    const char *names[] = {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, *home = g_getenv("HF_HOME");
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (g_getenv(names[i]) && g_path_is_absolute(g_getenv(names[i])))
            return g_canonicalize_filename(g_getenv(names[i]), NULL);
    return home && g_path_is_absolute(home)
               ? g_canonicalize_filename("hub", home)
               : g_canonicalize_filename("huggingface/hub", g_get_user_cache_dir());
}

/* The cache has models--OWNER--NAME/snapshots/COMMIT/, and each revision's commit in refs/. */
static char *find_snapshot(const char *recorded, const char *revision)
{
    static Pattern id = {.source = "^\\w[\\w.-]*(?:/\\w[\\w.-]*)?\\z"};
    static Pattern commit = {.source = "^[0-9a-f]{40}\\z"};
    static Pattern snapshot = {.source = "^models--[\\w.-]+/snapshots/[0-9a-f]{40}\\z"};
    g_autofree char *cache = hub_cache();
    if (*recorded == '/') {
        g_autofree char *path = g_canonicalize_filename(recorded, NULL);
        const char *rest = path_within(path, cache);
        return rest && pattern_matches(&snapshot, rest) ? g_steal_pointer(&path) : NULL;
    }
    if (!pattern_matches(&id, recorded) || !pattern_matches(&id, revision))
        return NULL;
    g_autoptr(GString) name = g_string_new(recorded);
    g_string_replace(name, "/", "--", 0);
    g_autofree char *ref = g_strdup_printf("%s/models--%s/refs/%s", cache, name->str, revision);
    g_autofree char *hash = pattern_matches(&commit, revision)
                                ? g_strdup(revision)
                                : text_read_file(ref, CKPT_ERROR_ABSENT, NULL);
    return hash && pattern_matches(&commit, g_strstrip(hash))
               ? g_strdup_printf("%s/models--%s/snapshots/%s", cache, name->str, hash)
               : NULL;
}

static bool try_hub_cache(Search *search, const char *recorded, const char *revision,
                          GError **error)
{
    g_autofree char *path = find_snapshot(recorded, revision ? revision : "main");
    if (!path || !g_file_test(path, G_FILE_TEST_IS_DIR))
        return true;
    g_autoptr(GError) failure = NULL;
    g_autofree char *inside = path_join(path, "config.json");
    Access reach = access_within_path(access_default(ENTRY_FILE), ENTRY_FILE, inside, NULL);
    *search->readers = access_limit(*search->readers, ENTRY_FILE, reach);
    g_autoptr(Dir) dir = store_open(path, &search->options->store, &failure);
    return consider(search, dir ? open_model(dir, search->options, &failure) : NULL, &failure,
                    error);
}

/* In the order of from_pretrained(): a folder wins over a model of that name on the Hub. */
static Checkpoint *open_recorded(const TreeOptions *options, const Checkpoint *adapter,
                                 Access *readers, GError **error)
{
    const Subdir *folder = adapter->layout ? view_model_folder(adapter, false) : NULL;
    Adapter stored = {.name = adapter->name};
    if (folder && !adapter_read_settings(&stored, folder->dir, folder->listing, NULL, error))
        return NULL;
    g_autoptr(json_object) settings = stored.settings;
    const char *recorded = json_text(settings, "base_model_name_or_path");
    if (!recorded || !*recorded)
        return fail_null(error, CKPT_ERROR_ABSENT, "%s records none", adapter->name);
    g_auto(Search) search = {.options = options, .readers = readers};
    g_autofree char *address = *recorded == '/'          ? g_canonicalize_filename(recorded, NULL)
                               : strstr(recorded, "://") ? g_strdup(recorded)
                                                         : NULL;
    if (!(address ? try_address(&search, address, error)
                  : try_relative(&search, adapter, recorded, error)) ||
        (!search.found &&
         !try_hub_cache(&search, recorded, json_text(settings, "revision"), error)))
        return NULL;
    if (!search.found)
        return fail_null(
            error, CKPT_ERROR_ABSENT,
            "%s records '%.300s', which is neither in a source nor in the local Hugging Face cache",
            adapter->name, recorded);
    return g_steal_pointer(&search.found);
}

static Dir *open_named(const TreeOptions *options, Access *readers, GError **error)
{
    const char *path = options->base, *mounted = options->mounted_top;
    const GPtrArray *sources = tree_sources(options->tree);
    /* The same folder, as it is seen through the mount or at its source. */
    if (mounted && path_within(path, mounted))
        return open_in_tree(options, path_within(path, mounted), true, readers, error);
    for (guint i = 0; i < sources->len; i++) {
        const Source *source = sources->pdata[i];
        const char *rest = within(path, source);
        g_autofree char *in_tree = rest ? path_join(source->name, rest) : NULL;
        if (in_tree)
            return open_in_tree(options, in_tree, true, readers, error);
    }
    return open_in_tree(options, path + strspn(path, "/"), true, readers, error);
}

Checkpoint *base_model_open(const TreeOptions *options, const Checkpoint *adapter, Access *readers,
                            GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Dir) named = options->base ? open_named(options, readers, &failure) : NULL;
    Checkpoint *base = named           ? open_model(named, options, &failure)
                       : options->base ? NULL
                                       : open_recorded(options, adapter, readers, &failure);
    if (base) {
        *readers = access_limit(*readers, ENTRY_FILE, checkpoint_readers(NULL, base));
        return base;
    }
    if (!error_is_permanent(failure)) {
        error_propagate(error, &failure);
        return NULL;
    }
    return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                     "%s: has no base model to merge into (%s); name its folder in the mounted "
                     "tree with --base=PATH",
                     adapter->address, failure->message);
}

bool base_folder_open(const TreeOptions *options, Subdir *folder, Access *readers, GError **error)
{
    g_assert(options->base);
    g_autoptr(GError) failure = NULL;
    g_autoptr(Dir) dir = open_named(options, readers, &failure);
    Listing *listing = dir ? dir_list(dir, &failure) : NULL;
    if (!listing && !error_is_permanent(failure))
        return error_propagate(error, &failure);
    if (!listing)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "--base=%s: names no folder (%s); give its path in the mounted tree",
                    options->base, failure ? failure->message : "");
    *readers = listing_limit_readers(listing, "", *readers);
    *folder = (Subdir){.dir = g_steal_pointer(&dir), .listing = listing, .path = g_strdup("")};
    return true;
}
