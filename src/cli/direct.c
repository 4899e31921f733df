#include "cli/direct.h"

#include "archive/archive.h"
#include "base/log.h"
#include "base/path.h"
#include "cli/place.h"
#include "control/prune_local.h"
#include "tree/run_names.h"

/* One command goes by one look at each folder. */
#define REFRESH_SECONDS 3600

/* Takes `source`. */
static bool open_at(Direct *direct, Options *options, char *source, GError **error)
{
    g_clear_pointer(&direct->tree, tree_close);
    g_free(direct->top);
    direct->top = g_strdup(source);
    g_ptr_array_set_size(options->tree.sources, 0);
    g_ptr_array_add(options->tree.sources, source);
    return (direct->tree = tree_open(&options->tree, error)) != NULL;
}

/* Lists the folder, as a lookup in it would. */
static bool is_listable(Tree *tree, const char *folder, GError **error)
{
    g_autoptr(GError) failure = NULL;
    g_autoptr(Dir) dir = tree_open_dir(tree, folder, &failure);
    return error_ignore_permanent(error, &failure);
}

/* The name in the tree of what is stored as `name`. An archive is a folder without its suffix. */
static char *name_in_tree(Tree *tree, const char *folder, const char *name)
{
    g_autofree char *stem = g_strndup(name, archive_stem_length(name));
    g_autofree char *path = path_join(folder, stem);
    g_autoptr(Dir) dir = *stem ? tree_open_dir(tree, path, NULL) : NULL;
    return g_strdup(dir && g_str_equal(path_base_name(dir->name), name) ? stem : name);
}

static void append_names(Direct *direct, char **names)
{
    for (; *names; names++) {
        g_autofree char *folder = direct->path;
        g_autofree char *name = name_in_tree(direct->tree, folder, *names);
        direct->path = path_join(folder, name);
    }
}

/* Sets *count to the folder that could not be listed, of those from the top to the lowest. */
static bool open_from(Direct *direct, Options *options, const Place *place, guint *count,
                      GError **error)
{
    if (!open_at(direct, options, place_source(place, *count), error))
        return false;
    g_autofree char *folder = g_strdup("");
    for (guint at = *count; at < place->lowest; at++) {
        if (!is_listable(direct->tree, folder, error)) {
            *count = at;
            return false;
        }
        g_autofree char *above = folder;
        folder = path_join(above, place->names[at]);
    }
    return true;
}

static bool is_empty(Tree *tree, const char *folder)
{
    g_autoptr(Dir) dir = tree_open_dir(tree, folder, NULL);
    g_autoptr(Listing) listing = dir ? dir_list(dir, NULL) : NULL;
    return listing && listing->count == 0;
}

/*
 * The folders above hold ckptfs.conf and the records of saves, so the top is the highest from which
 * the way down can be listed. Keys often open only one prefix of a bucket.
 */
static bool open_highest(Direct *direct, Options *options, const Place *place, guint *count,
                         GError **error)
{
    g_autoptr(GError) failure = NULL;
    for (*count = place->highest;; ++*count) {
        guint top = *count;
        g_autoptr(GError) earlier = g_steal_pointer(&failure);
        if (open_from(direct, options, place, count, &failure)) {
            /* On S3 any prefix can be listed, so an empty one may be no folder at all. */
            return !earlier || !is_empty(direct->tree, "") || error_propagate(error, &earlier);
        }
        bool may_go_on =
            *count < place->lowest && (!*place->origin || error_is(failure, CKPT_ERROR_DENIED));
        for (guint at = top; may_go_on && at <= *count; at++)
            may_go_on = !place_has_settings(place, at);
        if (!may_go_on)
            return error_propagate(error, &failure);
    }
}

static char *join_names(const Place *place, guint first, guint end)
{
    GString *path = g_string_new(NULL);
    for (guint i = first; i < end; i++)
        g_string_append_printf(path, i > first ? "/%s" : "%s", place->names[i]);
    return g_string_free(path, FALSE);
}

/* A job that is told "no such checkpoint" starts afresh, which a missing mount must not cause. */
static bool check_present(const Direct *direct, const Place *place, guint count, GError **error)
{
    char **rest = place->names + place->lowest;
    if (*place->origin || !*rest)
        return true;
    g_autofree char *folder = join_names(place, count, place->lowest);
    bool is_bare = is_empty(direct->tree, folder);
    if (!is_bare && (!rest[1] || virtual_is_either_spelling(*rest)))
        return true;
    g_autofree char *name = name_in_tree(direct->tree, folder, *rest);
    g_autofree char *path = path_join(folder, name),
                    *shown = place_source(place, place->lowest + 1);
    g_autoptr(GError) failure = NULL;
    g_autoptr(Node) node = tree_lookup(direct->tree, path, &failure);
    return !error_is(failure, CKPT_ERROR_ABSENT) ||
           fail(error, CKPT_ERROR_ABSENT,
                "%s: No such file or directory, and not in a ckptfs mount; check the path, and "
                "that its filesystem is mounted",
                shown);
}

static bool open_place(Direct *direct, Options *options, const char *given, GError **error)
{
    g_auto(Place) place = {0};
    guint count;
    if (!place_parse(given, &place, error) ||
        !open_highest(direct, options, &place, &count, error) ||
        !check_present(direct, &place, count, error))
        return false;
    if (place.web_file) {
        g_autoptr(Dir) top = tree_open_dir(direct->tree, "", error);
        g_autoptr(Listing) listing = top ? dir_list(top, error) : NULL;
        if (!listing)
            return false;
        if (listing->count == 0)
            return fail(error, CKPT_ERROR_IO, "%s: has just lost the file; try again", top->name);
        append_names(direct, (char *[]){(char *)listing->entries[0].name, NULL});
        g_free(direct->top);
        direct->top = g_strdup(((const Source *)tree_sources(direct->tree)->pdata[0])->store->name);
    }
    append_names(direct, place.names + count);
    return true;
}

static bool open_sources(Direct *direct, Options *options, const char *given, GError **error)
{
    g_autofree char *plain = place_plain_path(given);
    if (!plain)
        return fail(error, CKPT_ERROR_USAGE, "%s: climbs above --source; leave out the '..'",
                    given);
    g_auto(GStrv) names = g_strsplit(plain, "/", -1);
    direct->top = g_strdup("");
    if (!(direct->tree = tree_open(&options->tree, error)))
        return false;
    append_names(direct, names);
    return true;
}

Direct *direct_open(Options *options, const char *given, GError **error)
{
    if (options->log_file && !log_to_file(options->log_file, error))
        return NULL;
    /* A mount's --config may be given, for the way to its stores. */
    options->tree.writable = false;
    options->tree.refresh = REFRESH_SECONDS;
    g_autoptr(Direct) direct = g_new0(Direct, 1);
    direct->path = g_strdup("");
    bool is_in_sources = options->tree.sources->len && *given != '/' && !place_is_address(given);
    return (is_in_sources ? open_sources : open_place)(direct, options, given, error)
               ? g_steal_pointer(&direct)
               : NULL;
}

bool direct_allow_deleting(Direct *direct, Options *options, GError **error)
{
    GPtrArray *sources = options->tree.sources;
    const Source *source = tree_sources(direct->tree)->pdata[0];
    if (sources->len > 1 || *source->name)
        return fail(error, CKPT_ERROR_USAGE,
                    "prune deletes from one place; give the run's address or absolute path");
    if (source->store->local)
        return !options->upload.source ||
               fail(error, CKPT_ERROR_USAGE,
                    "with --upload, a local folder may hold saves that the store lacks; prune "
                    "through that mount, or give the run's address");
    g_autoptr(Target) target = store_open_target(source->store, NULL);
    if (!target)
        return fail(error, CKPT_ERROR_USAGE,
                    "%s: nothing can be deleted there; give a run on S3, on HDFS or in a folder",
                    source->store->name);
    g_clear_pointer(&target, target_free);
    g_clear_pointer(&direct->tree, tree_close);
    if (!(direct->scratch = g_dir_make_tmp("ckptfs-XXXXXX", error)))
        return false;
    g_free(options->upload.source);
    options->upload.source = g_strdup(sources->pdata[0]);
    g_ptr_array_insert(sources, 0, g_build_filename(direct->scratch, "local", NULL));
    g_mkdir_with_parents(sources->pdata[0], 0700);
    g_free(options->tree.state_dir);
    options->tree.state_dir = g_build_filename(direct->scratch, "state", NULL);
    options->tree.writable = true;
    direct->tree = tree_open(&options->tree, error);
    if (direct->tree)
        direct->uploader = uploader_open(direct->tree, &options->tree, &options->upload, error);
    return direct->uploader != NULL;
}

void direct_close(Direct *direct)
{
    context_stop_all();
    g_clear_pointer(&direct->uploader, uploader_close);
    g_clear_pointer(&direct->tree, tree_close);
    if (direct->scratch)
        prune_remove_all(direct->scratch, NULL);
    g_free(direct->scratch);
    g_free(direct->top);
    g_free(direct->path);
    g_free(direct);
}

char *direct_address(const Direct *direct, const char *path)
{
    GString *address = g_string_new(direct->top);
    g_autoptr(GString) folder = g_string_new(NULL);
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++) {
        g_string_append_printf(folder, folder->len ? "/%s" : "%s", *name);
        g_autoptr(Dir) dir = tree_open_dir(direct->tree, folder->str, NULL);
        const char *stored = dir ? path_base_name(dir->name) : "";
        if (address->len && !g_str_has_suffix(address->str, "/"))
            g_string_append_c(address, '/');
        g_string_append(address, archive_stem_length(stored) == strlen(*name) ? stored : *name);
    }
    return g_string_free(address, FALSE);
}
