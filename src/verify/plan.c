#include "verify/plan.h"

#include "archive/archive.h"
#include "base/parallel.h"
#include "tree/resolve.h"
#include "verify/file.h"
#include "verify/sharded.h"

#define FILES_AT_ONCE 4
#define MAX_DEPTH 64
/* An archive may claim any size for a sparse file. */
#define MAX_FILE_TIB 16

typedef struct {
    char *path;
    Blob *file;       /* One file... */
    GArray *items;    /* ...which may be a distributed checkpoint's... */
    Dir *tree;        /* ...or a tree of Orbax... */
    GPtrArray *files; /* ...and its files. */
} PlannedCheck;

typedef struct {
    char *path, *address;
    GError *error;
} Verdict;

/* A folder that is being searched. */
typedef struct {
    const char *path;
    Dir *dir;
    unsigned depth;
    bool is_in_tree;    /* False in an archive that the tree shows as a file. */
    bool is_judged;     /* It is, or lies in, a checkpoint whose completeness has been asked. */
    PlannedCheck *tree; /* That it is, or lies in. */
    GHashTable *items;  /* As verify_list_items() gives. */
    GHashTable *judged; /* The names in it that are checkpoints. */
} Folder;

static void job_free(void *data)
{
    PlannedCheck *job = data;
    g_free(job->path);
    blob_unref(job->file);
    dir_unref(job->tree);
    g_clear_pointer(&job->items, g_array_unref);
    g_clear_pointer(&job->files, g_ptr_array_unref);
    g_free(job);
}

static void verdict_free(void *data)
{
    Verdict *verdict = data;
    g_free(verdict->path);
    g_free(verdict->address);
    g_error_free(verdict->error);
    g_free(verdict);
}

static GHashTable *names_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

VerifyPlan verify_plan_new(Tree *tree, Verification *verification, const char *top,
                           const char *start)
{
    return (VerifyPlan){.tree = tree,
                        .verification = verification,
                        .top = top,
                        .start = start,
                        .jobs = g_ptr_array_new_with_free_func(job_free),
                        .verdicts = g_ptr_array_new_with_free_func(verdict_free),
                        .followed = names_new()};
}

void verify_plan_clear(VerifyPlan *plan)
{
    g_ptr_array_unref(plan->jobs);
    g_ptr_array_unref(plan->verdicts);
    g_hash_table_unref(plan->followed);
}

/* Damage waits until the files have been read, as one of them may tell the same more exactly. */
static void note(VerifyPlan *plan, const char *path, const char *address, const GError *error)
{
    if (!error_is_permanent(error)) {
        finding_add_error(&(Subject){plan->verification, path, address, NULL}, NULL, error);
        return;
    }
    Verdict verdict = {g_strdup(path), g_strdup(address), g_error_copy(error)};
    g_ptr_array_add(plan->verdicts, g_memdup2(&verdict, sizeof verdict));
}

static void leave_unchecked(const VerifyPlan *plan, const char *path, const char *cause)
{
    finding_add(&(Subject){plan->verification, .path = path}, FINDING_UNCHECKED, NULL, cause);
}

static PlannedCheck *add_job(VerifyPlan *plan, const char *path)
{
    PlannedCheck *job = g_new0(PlannedCheck, 1);
    job->path = g_strdup(path);
    g_ptr_array_add(plan->jobs, job);
    return job;
}

static void add_file(VerifyPlan *plan, const Folder *folder, const char *path, Blob *file)
{
    if (file->size > (uint64_t)MAX_FILE_TIB << 40) {
        leave_unchecked(plan, path, "is larger than " G_STRINGIFY(MAX_FILE_TIB) " TiB");
        return;
    }
    plan->files++;
    plan->bytes += file->size;
    if (folder->tree) {
        g_ptr_array_add(folder->tree->files, blob_ref(file));
        return;
    }
    PlannedCheck *job = add_job(plan, path);
    GArray *items = folder->items ? g_hash_table_lookup(folder->items, path_base_name(path)) : NULL;
    job->file = blob_ref(file);
    job->items = items ? g_array_ref(items) : NULL;
}

void verify_plan_add_file(VerifyPlan *plan, const char *path, Blob *file)
{
    add_file(plan, &(Folder){0}, path, file);
}

typedef struct {
    VerifyPlan *plan;
    const Folder *folder;
    const char *only; /* The one name to judge, or NULL. */
    Run *run;
    GError **failures; /* For each entry. ABSENT if it is no checkpoint. */
} Judging;

static bool judge_entry(size_t index, void *data, GError **error)
{
    const Judging *judging = data;
    const char *name = judging->run->listing->entries[index].name;
    GError **failure = &judging->failures[index];
    const Candidate *candidate =
        !judging->only || g_str_equal(name, judging->only) ? run_find(judging->run, name) : NULL;
    if (!candidate || verification_is_over(judging->plan->verification)) {
        g_set_error_literal(failure, CKPT_ERROR, CKPT_ERROR_ABSENT, "is no checkpoint");
        return true;
    }
    const Checkpoint *checkpoint = run_get_complete(judging->run, candidate, failure);
    if (checkpoint)
        run_unpack(judging->run, checkpoint, failure);
    if (error_is_permanent(*failure) && run_is_other_name(judging->run, candidate))
        (*failure)->code = CKPT_ERROR_ABSENT;
    return !*failure || error_is_permanent(*failure) || error_is(*failure, CKPT_ERROR_DENIED) ||
           error_propagate(error, failure);
}

static void *judge_run(Run *run, void *data, GError **error)
{
    Judging *judging = data;
    g_autofree GError **failures = g_new0(GError *, run->listing->count + 1);
    judging->run = run;
    judging->failures = failures;
    bool is_judged = parallel_for(run->listing->count, judge_entry, judging, error);
    for (size_t i = 0; i < run->listing->count; i++) {
        g_autoptr(GError) failure = failures[i];
        const char *name = run->listing->entries[i].name;
        if (!is_judged || error_is(failure, CKPT_ERROR_ABSENT))
            continue;
        g_autofree char *path = path_join(judging->folder->path, name);
        g_autofree char *address = path_join(run->dir->name, name);
        judging->plan->checkpoints += g_hash_table_add(judging->folder->judged, g_strdup(name));
        if (failure)
            note(judging->plan, path, address, failure);
    }
    return is_judged ? data : NULL;
}

/* Asks whether each checkpoint is complete, as `latest` does. */
static void judge_checkpoints(VerifyPlan *plan, const Folder *folder, const char *only)
{
    Judging judging = {.plan = plan, .folder = folder, .only = only};
    g_autoptr(GError) error = NULL;
    if (tree_ask_run(plan->tree, folder->path, judge_run, &judging, &error) ||
        error_is(error, CKPT_ERROR_ABSENT))
        return;
    if (error_is_permanent(error))
        error->code = CKPT_ERROR_UNSUPPORTED; /* The folder's settings, not its content. */
    note(plan, folder->path, folder->dir->name, error);
}

/* An index beside a plain weights file is left from an earlier save. */
static void judge_shards(VerifyPlan *plan, Folder *folder, const Listing *listing)
{
    const ShardFormat *format = shards_detect(listing);
    if (!format || (format == &hf_format && (listing_find(listing, "model.safetensors") ||
                                             listing_find(listing, "pytorch_model.bin"))))
        return;
    g_autoptr(GError) error = NULL;
    if (!format->check(folder->dir, listing, &error))
        note(plan, folder->path, folder->dir->name, error);
    folder->is_judged = format->has_subfolders;
}

static void add_folder(VerifyPlan *plan, Folder folder);

static void add_subfolder(VerifyPlan *plan, const Folder *parent, const char *path, Dir *dir,
                          bool is_in_tree)
{
    bool is_judged =
        parent->is_judged || g_hash_table_contains(parent->judged, path_base_name(path));
    add_folder(plan,
               (Folder){path, dir, parent->depth + 1, is_in_tree, is_judged, .tree = parent->tree});
}

/* What a link leads to is read under its own name, if that is being verified too. */
static bool add_linked_folder(VerifyPlan *plan, const Folder *parent, const char *path,
                              GError **error)
{
    g_auto(ResolvedPath) resolved = {0};
    if (parent->is_in_tree && !resolve_path(plan->tree, plan->top, path, &resolved, error))
        return false;
    if (!parent->is_in_tree || resolved.outside || resolved.node->is_virtual) {
        leave_unchecked(plan, path, "is a link to a folder elsewhere, which was not followed");
        return true;
    }
    if (path_within(resolved.path, plan->start) || path_within(path, resolved.path) ||
        !g_hash_table_add(plan->followed, g_strdup(resolved.path)))
        return true;
    g_autoptr(Dir) dir = tree_open_dir(plan->tree, resolved.path, error);
    if (dir)
        add_subfolder(plan, parent, resolved.path, dir, true);
    return dir != NULL;
}

static bool leads_within(const VerifyPlan *plan, const Folder *folder, const char *path)
{
    g_auto(ResolvedPath) resolved = {0};
    return folder->is_in_tree && !folder->items && !folder->tree &&
           resolve_path(plan->tree, plan->top, path, &resolved, NULL) && !resolved.outside &&
           path_within(resolved.path, plan->start) &&
           file_format_of(resolved.path) == file_format_of(path);
}

static bool add_stored_file(VerifyPlan *plan, const Folder *folder, const Entry *entry,
                            const char *path, GError **error)
{
    g_autoptr(Blob) file = dir_open_blob(folder->dir, entry, error);
    bool may_be_archive = archive_stem_length(entry->name) > 0 ||
                          file_format_of(entry->name) == &file_formats[FORMAT_TAR];
    Content content = {CONTENT_UNKNOWN, CODEC_NONE};
    if (!file || (may_be_archive && !archive_detect(file, &content, error)))
        return false;
    if (content.kind != CONTENT_TAR && content.kind != CONTENT_ZIP) {
        add_file(plan, folder, path, file);
        return true;
    }
    g_autoptr(Dir) dir = archive_open(folder->dir, entry, tree_cache(plan->tree));
    add_subfolder(plan, folder, path, dir, false);
    return true;
}

static void add_entry(VerifyPlan *plan, const Folder *folder, const Entry *entry)
{
    g_autofree char *path = path_join(folder->path, entry->name);
    g_autoptr(GError) error = NULL;
    if (entry->kind == ENTRY_LINK) {
        leave_unchecked(plan, path, "is a link that leads nowhere");
    } else if (entry->kind == ENTRY_DIR && entry->link) {
        add_linked_folder(plan, folder, path, &error);
    } else if (entry->kind == ENTRY_DIR) {
        g_autoptr(Dir) dir = folder->is_in_tree ? tree_open_dir(plan->tree, path, &error)
                                                : dir_open_dir(folder->dir, entry);
        if (dir)
            add_subfolder(plan, folder, path, dir, folder->is_in_tree);
    } else if (entry->flags & ENTRY_OPEN) {
        leave_unchecked(plan, path, "is still being written");
    } else if (!entry->link || !leads_within(plan, folder, path)) {
        add_stored_file(plan, folder, entry, path, &error);
    }
    if (error)
        note(plan, path, NULL, error);
}

static void add_folder(VerifyPlan *plan, Folder folder)
{
    if (folder.depth > MAX_DEPTH) {
        leave_unchecked(plan, folder.path,
                        "lies more than " G_STRINGIFY(MAX_DEPTH) " folders deep");
        return;
    }
    g_autoptr(GError) error = NULL, no_items = NULL;
    g_autoptr(Listing) listing = dir_list(folder.dir, &error);
    if (!listing || !dir_check(folder.dir, &error))
        note(plan, folder.path, folder.dir->name, error);
    if (!listing)
        return;
    g_autoptr(GHashTable) judged = folder.judged = names_new();
    if (!folder.is_judged)
        judge_shards(plan, &folder, listing);
    if (!folder.is_judged && folder.is_in_tree)
        judge_checkpoints(plan, &folder, NULL);
    g_autoptr(GHashTable) items = folder.items = verify_list_items(folder.dir, listing, &no_items);
    if (no_items)
        note(plan, folder.path, folder.dir->name, no_items);
    if (!folder.tree && verify_is_tree(listing)) {
        folder.tree = add_job(plan, folder.path);
        folder.tree->tree = dir_ref(folder.dir);
        folder.tree->files = blob_array_new();
    }
    for (size_t i = 0; i < listing->count && !verification_is_over(plan->verification); i++)
        add_entry(plan, &folder, &listing->entries[i]);
}

void verify_plan_add_stored(VerifyPlan *plan)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *path = path_parent(plan->start);
    g_autoptr(Dir) dir = tree_open_dir(plan->tree, path, &error);
    g_autoptr(Listing) listing = dir ? dir_list(dir, &error) : NULL;
    g_autoptr(GHashTable) judged = names_new();
    Folder parent = {path, dir, .is_in_tree = true, .judged = judged};
    const char *name = path_base_name(plan->start);
    const Entry *entry = listing ? listing_find(listing, name) : NULL;
    if (!listing) {
        note(plan, plan->start, NULL, error);
    } else if (!*plan->start) {
        add_folder(plan, parent);
    } else if (entry) {
        judge_checkpoints(plan, &parent, name);
        g_autoptr(GHashTable) items = parent.items = verify_list_items(dir, listing, NULL);
        add_entry(plan, &parent, entry);
    } else {
        leave_unchecked(plan, plan->start, "is not in its folder's listing");
    }
}

static bool run_job(size_t index, void *data, G_GNUC_UNUSED GError **error)
{
    const VerifyPlan *plan = data;
    const PlannedCheck *job = plan->jobs->pdata[index];
    Subject subject = {plan->verification, job->path, job->file ? job->file->name : job->tree->name,
                       NULL};
    if (verification_is_over(plan->verification))
        return true;
    /* A link's target, or a view's file, may be called otherwise. */
    if (job->file && file_format_of(subject.address) != file_format_of(job->path))
        subject.address = job->path;
    if (job->tree)
        verify_tree(&subject, job->tree, job->files);
    else if (job->items)
        verify_items(&subject, job->file, job->items);
    else
        verify_file(&subject, job->file, TRACK_IN_ORDER);
    return true;
}

void verify_plan_run(VerifyPlan *plan)
{
    parallel_for_dedicated(plan->jobs->len, FILES_AT_ONCE, run_job, plan, NULL);
    g_autoptr(GHashTable) told = names_new();
    for (guint i = 0; i < plan->verification->findings->len; i++) {
        const Finding *finding = &g_array_index(plan->verification->findings, Finding, i);
        if (finding->kind == FINDING_INCOMPLETE)
            g_hash_table_add(told, g_strdup(finding->path));
    }
    for (guint i = 0; i < plan->verdicts->len; i++) {
        const Verdict *verdict = plan->verdicts->pdata[i];
        Subject subject = {plan->verification, verdict->path, verdict->address, NULL};
        if (!g_hash_table_contains(told, verdict->path))
            finding_add_error(&subject, NULL, verdict->error);
    }
}
