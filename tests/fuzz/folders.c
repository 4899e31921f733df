/*
 * Runs, through the tree as a mount asks it. Whatever a run holds, it must list, and the view of a
 * sound checkpoint in it must stay readable.
 */
#include "fuzz.h"

#include "base/json.h"
#include "base/request.h"
#include "checkpoint/name.h"
#include "cli/options.h"
#include "tree/run_names.h"
#include "tree/stored_dir.h"

#define SOUND_NAME "sound.safetensors"
#define SOUND_FILE                                                                                 \
    "\x38\0\0\0\0\0\0\0{\"w\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[0,4]}}  "         \
    "\0\0\x80?"
#define MAX_LINKS 3
#define MAX_NAMES 8

typedef struct {
    Options options;
    Dir *top;
} Mount;

static void mount_clear(Mount *mount)
{
    dir_unref(mount->top);
    options_clear(&mount->options);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Mount, mount_clear)

static void add_sound(Dir *bundle, const char *path)
{
    g_autoptr(GBytes) content = g_bytes_new_static(SOUND_FILE, sizeof SOUND_FILE - 1);
    bundle_add(bundle, path, content);
}

/* Takes `top`. */
static void mount_init(Mount *mount, Dir *top)
{
    options_init(&mount->options, "mount", NULL, true);
    mount->options.tree.run.cache = fuzz_cache;
    mount->top = top;
}

static bool use(Node *node, GError **error)
{
    if (node->ops) {
        g_autoptr(GPtrArray) nodes = g_ptr_array_new_with_free_func((GDestroyNotify)node_free);
        return node->ops->list(node, nodes, error);
    }
    if (node->is_virtual && node->blob && g_str_equal(node->name, "@index.json")) {
        g_autoptr(json_object) index = json_read(node->blob, node->blob->size, error);
        g_assert_no_error(*error);
    }
    context_get()->nonblocking = false;
    return !node->blob || fuzz_sample(node->blob) || fail(error, CKPT_ERROR_FORMAT, "unreadable");
}

static bool walk(Node *node, char **names, GError **error)
{
    if (!*names)
        return use(node, error);
    if (!node->ops)
        return fail(error, CKPT_ERROR_ABSENT, "not a folder");
    g_autoptr(Node) child = node->ops->lookup(node, *names, error);
    for (int links = 0; child && child->target; links++) {
        require(links < MAX_LINKS);
        g_autoptr(Node) link = g_steal_pointer(&child);
        child = node->ops->lookup(node, link->target, error);
    }
    return child && walk(child, names + 1, error);
}

static bool try_path(Mount *mount, const char *path, bool nonblocking, GError **error)
{
    static const Health health;
    *context_get() = (Context){.nonblocking = nonblocking};
    g_autoptr(Lookup) lookup = lookup_new(&(LookupPlan){.started = g_get_monotonic_time()});
    Copies *copies = copies_new(NULL, lookup, &mount->options.tree.run);
    copies_add(copies, dir_ref(mount->top), &health);
    g_autoptr(Node) top = stored_dir_new(copies, &(Entry){.name = ""}, &mount->options.tree);
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    bool ok = walk(top, names, error);
    *context_get() = (Context){0};
    return ok;
}

/* Lists a folder or reads a file; false after a permanent error. At first one thread does it all.
 */
static bool visit(Mount *mount, const char *path)
{
    GError *error = NULL;
    bool ok = try_path(mount, path, true, &error);
    if (error_is(error, CKPT_ERROR_WOULD_BLOCK)) {
        g_clear_error(&error);
        ok = try_path(mount, path, false, &error);
    }
    return fuzz_judge(ok, &error);
}

void fuzz_run(GBytes *input)
{
    Dir *bundle = bundle_open(input);
    g_auto(Mount) mount;
    mount_init(&mount, bundle);
    add_sound(bundle, SOUND_NAME);
    /* The text before the first file is an option. */
    g_autofree char *setting = fuzz_text(input);
    setting[strcspn(setting, "\n")] = '\0';
    if (g_str_has_prefix(setting, "metric="))
        options_set(&mount.options, "metric", setting + strlen("metric="), NULL);
    mount.options.tree.run.metric_lag = g_str_equal(setting, "lag");
    mount.options.tree.run.by_mtime = g_str_equal(setting, "mtime");
    mount.options.tree.hide_incomplete = g_str_equal(setting, "hide");

    require(visit(&mount, ""));
    /* A folder of its name hides the sound file, and there may then be no run at all. */
    g_autoptr(Listing) stored = dir_list(bundle, NULL);
    if (listing_find(stored, SOUND_NAME)->kind == ENTRY_DIR)
        return;
    /* A stored name wins even over an @ spelling. */
    require(visit(&mount, "@fp32/" SOUND_NAME "/model.safetensors") ||
            !virtual_is_name(stored, "@fp32", &mount.options.tree));
    require(visit(&mount, "@index.json") ||
            !virtual_is_name(stored, "@index.json", &mount.options.tree));
    visit(&mount, "@weights/latest/bf16/config.json");
    visit(&mount, "@avg/best-2/model.safetensors");
}

/* The first line is a path to look up, and each other line is the name of a checkpoint. */
void fuzz_names(GBytes *input)
{
    g_autofree char *text = fuzz_text(input);
    g_auto(GStrv) lines = g_strsplit(text, "\n", MAX_NAMES);
    if (!*lines)
        return;
    Dir *bundle = bundle_open(input);
    g_auto(Mount) mount;
    mount_init(&mount, bundle);
    for (char **line = lines + 1; *line; line++) {
        if (strlen(*line) > NAME_MAX)
            continue;
        add_sound(bundle, *line);
        g_auto(Name) name;
        name_parse(*line, false, NULL, &name);
        require(name.role != ROLE_NUMBERED || (name.step >= 0 && name.series));
        g_array_unref(name_metrics(*line));
    }
    require(visit(&mount, ""));
    visit(&mount, *lines);
}
