/* What happens in one schedule. */
#include "simulation.h"

#include "base/path.h"
#include "base/time.h"
#include "write/edit.h"

#include <fcntl.h>
#include <unistd.h>

#define STEPS 24
#define INDEX "model.safetensors.index.json"
#define SECOND G_TIME_SPAN_SECOND

static const Owner owner = {0};

typedef struct {
    int pid; /* 0 if none is running. */
    SimNode *ranks[2];
    int step;
    int save, next_file; /* The save under way, or 0; and how far it has come. */
    int last_save;       /* The last that was finished, unless it has been removed. */
    bool is_disturbed;   /* Its saves may rightly be conflicts. */
    bool removes_first, rotates;
} SimJob;

static SimJob job;

static uint64_t story;

/* SplitMix64, which unlike GRand is cheap to seed. */
static int choose(int count)
{
    uint64_t bits = story += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (int)((bits ^ bits >> 31) % (uint64_t)count);
}

char *name_path(int name)
{
    if (world.shape == SHAPE_NUMBERED)
        return g_strdup_printf(RUN "/checkpoint-%d", name);
    return g_strdup(world.shape == SHAPE_FILE ? RUN "/last.safetensors" : RUN "/last");
}

const char *const *files_of_save(void)
{
    static const char *const single[] = {"", NULL};
    static const char *const plain[] = {"model.safetensors", "optimizer.safetensors", NULL};
    static const char *const shards[] = {"model-00001-of-00002.safetensors",
                                         "model-00002-of-00002.safetensors", INDEX, NULL};
    return world.shape == SHAPE_FILE ? single : world.is_sharded ? shards : plain;
}

/* Each names its save, and ends with a newline. */
static GString *content_of(const char *file, int save)
{
    GString *text = g_string_new(NULL);
    if (g_str_has_suffix(file, ".json")) {
        g_string_printf(
            text,
            "{\"metadata\":{\"save\":\"%03d %s\"},\"weight_map\":{\"1\":\"%s\",\"2\":\"%s\"}}\n",
            save, file, files_of_save()[0], files_of_save()[1]);
        return text;
    }
    g_string_printf(text,
                    "{\"__metadata__\":{\"save\":\"%03d "
                    "%s\"},\"%d\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[0,4]}}",
                    save, file, strstr(file, "00002-of") ? 2 : 1);
    uint64_t len = GUINT64_TO_LE(text->len);
    g_string_prepend_len(text, (const char *)&len, sizeof len);
    return g_string_append(text, "abc\n");
}

/* As the kernel does, it looks each name up before it makes it. */
static bool exists(SimNode *node, const char *path, bool *is_there)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Node) found = tree_lookup_lenient(node->tree, path, &error);
    *is_there = found != NULL;
    return found || error_is(error, CKPT_ERROR_ABSENT);
}

static bool make_folder(SimNode *node, const char *path)
{
    bool is_there;
    if (!exists(node, path, &is_there))
        return false;
    g_autoptr(Node) made = is_there ? NULL : edit_make_folder(node->tree, path, 0755, &owner, NULL);
    return is_there || made;
}

static bool write_file(SimNode *node, const char *name, const char *file, int save, bool is_cut)
{
    g_autofree char *path = path_join(name, file);
    bool is_there;
    if (!make_folder(node, RUN) || (*file && !make_folder(node, name)) ||
        !exists(node, path, &is_there))
        return false;
    WriteHandle handle;
    g_autoptr(Node) opened =
        edit_open(node->tree, path, O_WRONLY | O_TRUNC | (is_there ? 0 : O_CREAT), 0644, &owner,
                  &handle, NULL);
    if (!opened)
        return false;
    trace("node %d writes %s of save %d%s", node->index, path, save, is_cut ? ", cut short" : "");
    g_autoptr(GString) content = content_of(file, save);
    size_t len = is_cut ? content->len - 2 : content->len;
    struct timespec now = time_to_timespec((virtual_time += G_TIME_SPAN_MILLISECOND) * 1000);
    bool ok = write(handle.fd, content->str, len) == (ssize_t)len &&
              futimens(handle.fd, (struct timespec[]){now, now}) == 0;
    g_assert(ok);
    edit_close(node->tree, &handle);
    return !is_cut;
}

/* As `rm -r`, which is killed after `most` files. */
static bool remove_name(SimNode *node, int name, guint most)
{
    g_autofree char *path = name_path(name);
    g_autoptr(Node) found = tree_lookup_lenient(node->tree, path, NULL);
    if (!found)
        return false;
    trace("node %d removes %s", node->index, path);
    if (found->kind == ENTRY_FILE)
        return edit_unlink(node->tree, path, false, NULL);
    g_autoptr(GPtrArray) entries = tree_list(node->tree, path, NULL);
    for (guint i = 0; entries && i < entries->len; i++) {
        g_autofree char *file = path_join(path, ((Node *)entries->pdata[i])->name);
        if (i == most || !edit_unlink(node->tree, file, true, NULL))
            return false;
    }
    return entries && edit_remove_folder(node->tree, path, false, NULL);
}

static void end_job(void)
{
    if (job.pid)
        trace("the job ends");
    world.job_starts[job.pid] = 0;
    job = (SimJob){0};
}

static void bury_the_dead(void)
{
    for (int i = 0; i < world.node_count; i++) {
        SimNode *node = &world.nodes[i];
        if (!node->tree || !node->is_dying)
            continue;
        trace("node %d is dead", i);
        tally.deaths++;
        if (node == job.ranks[0] || node == job.ranks[1])
            end_job();
        node_stop(node);
    }
}

static bool has_pending(SimNode *node)
{
    g_autofree char *held = g_build_filename(node->state, "upload", "held", NULL);
    g_autoptr(GDir) dir = g_dir_open(held, 0, NULL);
    return dir && g_dir_read_name(dir);
}

static void start_job(void)
{
    virtual_time += SECOND * (1 + choose(10));
    int first = choose(world.node_count), second = choose(world.node_count);
    job = (SimJob){.ranks = {&world.nodes[first],
                             &world.nodes[world.is_sharded && !world.packs ? second : first]}};
    job.removes_first =
        choose(4) == 0 && job.ranks[0] == job.ranks[1] && world.shape != SHAPE_NUMBERED;
    job.rotates = choose(2);
    for (int i = 0; i < world.node_count; i++) {
        SimNode *node = &world.nodes[i];
        if (!node->tree && (node == job.ranks[0] || node == job.ranks[1]))
            node_mount(node);
        if (node->tree)
            scan_changes(node->uploader);
        job.is_disturbed |= node->is_cut_off || has_pending(node);
    }
    virtual_time += 5 * SECOND;
    job.pid = ++world.job_count;
    world.job_starts[job.pid] = virtual_time++;
    g_autoptr(Node) latest = tree_lookup(job.ranks[0]->tree, RUN "/@latest", NULL);
    const char *dash = latest ? strrchr(latest->target, '-') : NULL;
    job.step = dash ? (int)g_ascii_strtoll(dash + 1, NULL, 10) : 0;
    trace("job %d starts on nodes %d and %d at step %d", job.pid, first, job.ranks[1]->index,
          job.step);
}

static bool begin_save(bool is_cut)
{
    virtual_time += 30 * SECOND;
    int name = world.shape == SHAPE_NUMBERED ? ++job.step : 0;
    job.save = ++world.save_count;
    job.next_file = 0;
    world.saves[job.save] =
        (SimSave){name, job.pid, 1U << job.ranks[0]->index | 1U << job.ranks[1]->index,
                  .job_began = world.job_starts[job.pid]};
    tally.saves++;
    if (!job.removes_first)
        return true;
    world.may_vanish[name] = true;
    remove_name(job.ranks[0], name, is_cut ? 1 : G_MAXUINT);
    return !is_cut;
}

static void write_next(bool is_cut)
{
    context_get()->pid = job.pid;
    if (!job.save && !begin_save(is_cut)) {
        end_job();
        return;
    }
    int name = world.saves[job.save].name;
    g_autofree char *path = name_path(name);
    /* The second rank may be the first to write. */
    int index =
        job.next_file < 2 && world.is_sharded && job.save % 2 ? 1 - job.next_file : job.next_file;
    if (!write_file(job.ranks[index == 1], path, files_of_save()[index], job.save, is_cut)) {
        end_job();
        return;
    }
    if (files_of_save()[++job.next_file])
        return;
    job.last_save = job.save;
    job.save = 0;
    if (job.rotates && name > 1)
        remove_name(job.ranks[0], name - 1, G_MAXUINT);
}

static void finish_save(void)
{
    while (job.save)
        write_next(false);
}

/* Once the job's nodes have synced, every node that can reach the store sees what they do. */
static void check_handed_over(int name, int save)
{
    if (world.shown[name] != save)
        broken(5, "sync has succeeded, but the store has save %d for %d", world.shown[name], save);
    virtual_time += 6 * SECOND;
    for (int i = 0; i < world.node_count; i++) {
        SimNode *node = &world.nodes[i];
        if (!node->tree || node->is_cut_off || node->is_dying)
            continue;
        int seen = rules_whole_save(node, name);
        if (seen != save)
            broken(4, "node %d has save %d for %d", i, seen, save);
    }
}

static bool sync_ranks(void)
{
    bool ok = node_sync(job.ranks[0]);
    return (job.ranks[0] == job.ranks[1] || node_sync(job.ranks[1])) && ok;
}

static void sync_job(void)
{
    finish_save();
    if (!job.last_save)
        return;
    trace("the job syncs");
    bool ok = sync_ranks();
    for (int i = 0; i < 2; i++)
        job.is_disturbed |= job.ranks[i]->is_cut_off || job.ranks[i]->is_dying;
    if (ok)
        check_handed_over(world.saves[job.last_save].name, job.last_save);
    else if (!job.is_disturbed)
        broken(4, "sync has failed for no cause");
}

static void roll_back(void)
{
    finish_save();
    if (!job.last_save)
        return;
    int name = world.saves[job.last_save].name;
    context_get()->pid = job.pid;
    for (int i = 0; i < MOST_NAMES; i++)
        world.may_vanish[i] = true;
    bool is_undisturbed = !job.is_disturbed;
    if (remove_name(job.ranks[0], name, G_MAXUINT) && sync_ranks() && is_undisturbed) {
        tally.removals++;
        check_handed_over(name, 0);
    }
    end_job();
}

static void empty_the_store(void)
{
    finish_save();
    if (!job.last_save || job.is_disturbed || job.rotates || !sync_ranks())
        return;
    trace("the store is emptied");
    sim_store_reset();
    for (int i = 0; i < MOST_NAMES; i++)
        world.shown[i] = 0;
    for (int i = 0; i < MOST_SAVES; i++)
        world.saves[i].must_last = false;
    sync_job();
    world.is_over = true;
}

static void disturb(SimNode *node, int how, int writes)
{
    job.is_disturbed = true;
    if (how == 0) {
        node->is_dying = true;
    } else if (how == 1) {
        trace("node %d loses the store", node->index);
        node->is_cut_off = true;
    } else {
        node->fuse = writes;
        node->fuse_kills = how < 4;
    }
}

static void take_step(void)
{
    int what = choose(100), how = choose(5), writes = 1 + choose(12);
    SimNode *node = &world.nodes[choose(world.node_count)];
    if (how < 3 && job.pid)
        node = job.ranks[how % 2];
    if (!job.pid && what < 75) {
        start_job();
    } else if (what < 14) {
        write_next(false);
    } else if (what < 36) {
        write_next(false);
        finish_save();
    } else if (what < 38) {
        write_next(true);
    } else if (what < 45) {
        end_job();
    } else if (what < 54) {
        sync_job();
    } else if (what < 56) {
        roll_back();
    } else if (what < 57) {
        empty_the_store();
    } else if (what < 67) {
        disturb(node, choose(5), writes);
    } else if (what < 70) {
        virtual_time += 61 * SECOND;
    } else if (what < 78) {
        trace("node %d is back", node->index);
        node->is_cut_off = false;
        if (!node->tree)
            node_mount(node);
    } else if (node->tree) {
        virtual_time += 2 * SECOND;
        node_work(node);
    }
}

void job_run_schedule(void)
{
    job = (SimJob){0};
    for (int step = 0; step < STEPS && !world.broken && !world.is_over; step++) {
        /* A step's choices do not depend on what has come of the steps before. */
        story = (uint64_t)world.seed << 32 | (uint64_t)step << 16;
        take_step();
        bury_the_dead();
        rules_check();
        for (int i = 0; i < world.node_count; i++)
            if (world.nodes[i].tree && (choose(3) == 0 || &world.nodes[i] == job.ranks[step % 2]))
                rules_check_latest(&world.nodes[i]);
    }
}
