/* Rules 1, 2, 3 and 7, which hold at every moment. Rules 4 and 5 are checked where the job syncs.
 */
#include "simulation.h"

#include "base/path.h"

/* Sets *is_mixed if there are files of several saves. */
static int read_save(SimNode *node, const char *path, bool *is_mixed)
{
    int save = 0;
    bool is_whole = true;
    for (const char *const *file = files_of_save(); *file; file++) {
        g_autofree char *full = path_join(path, *file);
        int own = node_read(node, full);
        if (own < 0)
            return -1;
        *is_mixed |= own && save && own != save;
        is_whole &= own != 0;
        save = own ? own : save;
    }
    return is_whole && !*is_mixed ? save : 0;
}

int rules_whole_save(SimNode *node, int name)
{
    g_autofree char *path = name_path(name);
    bool is_mixed = false;
    is_observing = node == &world.observer;
    int save = read_save(node, path, &is_mixed);
    is_observing = false;
    if (is_mixed && node == &world.observer)
        broken(1, "the store's %s joins two saves", path);
    return save;
}

/* As on a disk, a save may be replaced between two reads. A mix counts if it is `latest` after. */
void rules_check_latest(SimNode *node)
{
    for (int try = 0; try < 2; try++) {
        g_autoptr(Node) link = tree_lookup(node->tree, RUN "/@latest", NULL);
        g_autofree char *path = link ? path_join(RUN, link->target) : NULL;
        bool is_mixed = false;
        if (!path || read_save(node, path, &is_mixed) < 0 || !is_mixed)
            return;
    }
    broken(1, "latest joins two saves on node %d", node->index);
}

static void check_replacement(const SimSave *old, const SimSave *new)
{
    bool was_seen = (old->nodes & new->nodes) || old->appeared >= new->job_began;
    for (int i = 0; i < world.node_count; i++)
        was_seen |= new->nodes & 1U << i &&world.nodes[i].listed[old - world.saves];
    if (new < old || !was_seen)
        broken(3, "save %td has replaced save %td unseen", new - world.saves, old - world.saves);
}

static void check_name(int name)
{
    int before = world.shown[name], now = rules_whole_save(&world.observer, name);
    if (now == before)
        return;
    trace("  the store's name %d is now save %d", name, now);
    SimSave *old = &world.saves[before], *new = &world.saves[MAX(now, 0)];
    if (now < 0 || (!now && !world.may_vanish[name]))
        broken(2, "save %d can no longer be read", before);
    if (before && now > 0 && !world.may_vanish[name])
        check_replacement(old, new);
    tally.replacements += before && now;
    old->must_last |= before && (!now || !(old->nodes & new->nodes));
    new->appeared = new->appeared ? new->appeared : virtual_time;
    world.shown[name] = MAX(now, 0);
}

void rules_check(void)
{
    if (!world.has_changed || world.broken)
        return;
    world.has_changed = false;
    bool was_saved[MOST_NAMES] = {false};
    for (int i = 1; i <= world.save_count; i++)
        was_saved[world.saves[i].name] = true;
    for (int name = 0; name < MOST_NAMES; name++)
        if (was_saved[name])
            check_name(name);
    for (int i = 1; i <= world.save_count; i++)
        for (const char *const *file = files_of_save(); world.saves[i].must_last && *file; file++)
            if (!sim_store_holds(i, *file))
                broken(7, "save %d has been destroyed", i);
}
