#include "tree/run_names.h"

#include "archive/archive.h"
#include "base/log.h"
#include "base/memo.h"
#include "run/best/best.h"
#include "run/index_json.h"
#include "run/latest.h"
#include "run/readers.h"
#include "run/selection.h"
#include "tree/views/view_index.h"

static const char *bare(const char *name)
{
    return name + (*name == '@');
}

/* Beside weights.zip, "weights" would be taken for its contents, whatever that file holds. */
static bool is_taken(const Listing *stored, const char *name)
{
    for (size_t i = listing_lower_bound(stored, name); i < stored->count; i++) {
        const char *other = stored->entries[i].name;
        if (!g_str_has_prefix(other, name))
            break;
        if (g_str_equal(other, name) || archive_stem_length(other) == strlen(name))
            return true;
    }
    return false;
}

static const Step *view_root(const char *name)
{
    for (const Step *root = view_steps; root->stage == STAGE_ROOT; root++)
        if (g_str_equal(bare(name), root->name))
            return root;
    return NULL;
}

static bool is_best(const char *name)
{
    return g_str_equal(bare(name), "best") || g_str_has_prefix(bare(name), "best" BY_METRIC);
}

bool virtual_is_either_spelling(const char *name)
{
    return view_root(name) || g_str_equal(bare(name), "latest") || is_best(name) ||
           g_str_equal(name, INDEX_NAME);
}

Node *virtual_placeholder(const char *name)
{
    Node *node = view_root(name) ? node_new(sizeof *node, name, ENTRY_DIR, 0)
                                 : node_new_link(name, "@none", 0);
    node->is_virtual = true;
    return node;
}

bool virtual_is_reserved(const char *name)
{
    return *name == '@' && virtual_is_either_spelling(name);
}

bool virtual_is_name(const Listing *stored, const char *name, const TreeOptions *options)
{
    return virtual_is_either_spelling(name) && (*name == '@' || !options->writable) &&
           !is_taken(stored, name);
}

static Node *link_to(const char *name, const Checkpoint *checkpoint)
{
    if (!checkpoint)
        return NULL;
    g_autofree char *target = checkpoint_load_path(checkpoint);
    Node *link = node_new_link(name, target, checkpoint->mtime);
    link->is_volatile = true;
    return link;
}

static bool say(void *warning, G_GNUC_UNUSED GError **error)
{
    log_warning("%s", (const char *)warning);
    return true;
}

static Node *latest_link(Run *run, const char *name, GError **error)
{
    const Checkpoint *latest = latest_find(run, error);
    g_autofree char *warning = latest ? latest_warning(run, latest) : NULL;
    if (warning)
        memo_check(say, warning, warning, NULL); /* Says it once. */
    return link_to(name, latest);
}

static Node *index_file(Run *run, GError **error)
{
    g_autoptr(json_object) report = index_json_describe(run, error);
    if (!report)
        return NULL;
    g_autoptr(GBytes) text = json_print(report);
    Node *node = node_new_file(INDEX_NAME, blob_from_bytes(text, INDEX_NAME), 0);
    node->is_volatile = true;
    return node_limit(node, run_readers(run));
}

Node *virtual_lookup(Run *run, const char *name, const TreeOptions *options, GError **error)
{
    if (view_root(name))
        return view_index_new(run, name, view_root(name), options);
    if (g_str_equal(name, INDEX_NAME))
        return index_file(run, error);
    if (!is_best(name))
        return latest_link(run, name, error);
    g_autoptr(Selection) best = selection_one(run, bare(name), error);
    return best ? link_to(name, best->checkpoints->pdata[0]) : NULL;
}

/* A checkpoint that cannot be read must not cost its run the listing. */
static bool tolerate(GError **failure, GError **error)
{
    if (error_is(*failure, CKPT_ERROR_IO) || error_is(*failure, CKPT_ERROR_DENIED)) {
        log_error("%s", (*failure)->message);
        g_clear_error(failure);
    }
    return error_ignore_permanent(error, failure);
}

/* Takes `node`, which has the bare name. */
static void add(Node *node, const Listing *stored, const TreeOptions *options, GPtrArray *nodes)
{
    node->is_virtual = true;
    if (!virtual_is_name(stored, node->name, options)) {
        g_autofree char *taken = node->name;
        node->name = g_strconcat("@", taken, NULL);
    }
    if (is_taken(stored, node->name))
        node_free(node);
    else
        g_ptr_array_add(nodes, node);
}

bool virtual_list(Run *run, GError **failure, const Listing *stored, const TreeOptions *options,
                  GPtrArray *nodes, GError **error)
{
    Node *latest = run ? latest_link(run, "latest", failure) : NULL;
    /* Doubt is an error of the name, and must not look as if there were no checkpoint. */
    bool is_listed = latest || !error_is(*failure, CKPT_ERROR_ABSENT);
    bool is_known = run && is_listed && (latest || error_is_permanent(*failure));
    if (is_listed)
        add(latest ? latest : node_new_unresolved("latest", ENTRY_LINK), stored, options, nodes);
    if (!tolerate(failure, error))
        return false;
    bool has_best = false;
    if (is_known && !best_exists(run, &has_best, failure) && !tolerate(failure, error))
        return false;
    if (has_best)
        add(node_new_unresolved("best", ENTRY_LINK), stored, options, nodes);
    for (const Step *root = view_steps; root->stage == STAGE_ROOT; root++)
        add(run ? node_new(sizeof(Node), root->name, ENTRY_DIR, 0)
                : node_new_unresolved(root->name, ENTRY_DIR),
            stored, options, nodes);
    return true;
}
