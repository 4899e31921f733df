#include "overlay/choose_copy.h"

#include "checkpoint/undecoded.h"
#include "overlay/upper_lower.h"

typedef struct {
    const Copies *folder;
    Name name;
    bool decodes;
    guint next;             /* The copy to look at. */
    guint best;             /* The one that leads so far... */
    Checkpoint *checkpoint; /* ...and what it is; NULL while none has been a checkpoint. */
    bool is_complete;
} CopyChoice;

static void copy_choice_clear(CopyChoice *choice)
{
    name_clear(&choice->name);
    checkpoint_free(choice->checkpoint);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CopyChoice, copy_choice_clear)

/* Takes `checkpoint`, which the next copy is; or else *failure says why it is none. */
static bool consider(CopyChoice *choice, Checkpoint *checkpoint, GError **failure, GError **error)
{
    g_autoptr(Checkpoint) next = checkpoint;
    bool wins = next && (!choice->is_complete || checkpoint_lacks(choice->checkpoint, next)) &&
                checkpoint_check(next, failure);
    if (wins || (next && !choice->checkpoint)) {
        checkpoint_free(choice->checkpoint);
        choice->checkpoint = g_steal_pointer(&next);
        choice->best = choice->next;
        choice->is_complete = wins;
    }
    error_stale_to_incomplete(*failure, choice->folder->lookup->plan.is_retry);
    return error_ignore_permanent(error, failure);
}

static bool consider_folder(void *data, GError **error)
{
    CopyChoice *choice = data;
    const Copies *folder = choice->folder;
    g_autoptr(GError) failure = NULL;
    Checkpoint *checkpoint = (choice->decodes ? checkpoint_of_folder : checkpoint_open_undecoded)(
        copies_at(folder, choice->next)->dir, &(Entry){.name = folder->name}, &choice->name,
        folder->options, &failure);
    if (!checkpoint || folder->copies->len > 1)
        return consider(choice, checkpoint, &failure, error);
    choice->checkpoint = checkpoint; /* A sole copy needs no check. */
    return true;
}

/*
 * An extraction that stopped between two files leaves a copy in which no file is truncated. Only a
 * later copy that has the file which its trainer writes last can show it up.
 */
static bool is_decided(const CopyChoice *choice)
{
    return choice->is_complete &&
           (!checkpoint_may_lack(choice->checkpoint) || choice->folder->lookup->gaps & GAP_STALE);
}

static bool consider_folders(CopyChoice *choice, GError **error)
{
    for (; choice->next < choice->folder->copies->len && !is_decided(choice); choice->next++)
        if (choice->is_complete ? !copies_try(choice->folder, consider_folder, choice, error)
                                : !consider_folder(choice, error))
            return false;
    return true;
}

static bool choose_lower(CopyChoice *lower, FolderChoice *choice, GError **error)
{
    const Copies *folder = lower->folder;
    g_autoptr(GError) failure = NULL;
    lower->next = lower->best = 1;
    lower->decodes = true;
    if (folder->copies->len > 2 && !consider_folders(lower, &failure) &&
        !lookup_may_skip_source(folder->lookup, failure))
        return error_propagate(error, &failure);
    g_clear_error(&failure);
    Dir *upper = copies_at(folder, 0)->dir;
    g_autoptr(Dir) both =
        upper_lower_new(upper, copies_at(folder, lower->best)->dir, folder->lookup);
    choice->checkpoint = checkpoint_of_folder(both, &(Entry){.name = folder->name}, &lower->name,
                                              folder->options, &failure);
    choice->dir = dir_ref(choice->checkpoint ? both : upper);
    return error_ignore_permanent(error, &failure);
}

bool choose_folder(const Copies *folder, bool decodes, FolderChoice *choice, GError **error)
{
    g_auto(CopyChoice) copies = {.folder = folder, .decodes = decodes};
    if (folder->name && !folder->in_checkpoint)
        name_parse(folder->name, true, folder->options->pattern, &copies.name);
    if (copies.name.role != ROLE_NONE && folder->is_written && folder->copies->len > 1)
        return choose_lower(&copies, choice, error);
    if (copies.name.role != ROLE_NONE && !consider_folders(&copies, error))
        return false;
    choice->dir = dir_ref(copies_at(folder, copies.best)->dir);
    choice->checkpoint = g_steal_pointer(&copies.checkpoint);
    return true;
}

void folder_choice_clear(FolderChoice *choice)
{
    checkpoint_free(choice->checkpoint);
    dir_unref(choice->dir);
}

bool choose_file(const Copies *folder, const GArray *files, FileCopy *chosen, GError **error)
{
    const FileCopy *all = (const FileCopy *)(void *)files->data;
    g_auto(CopyChoice) choice = {.folder = folder};
    name_parse(all->entry->name, false, folder->options->pattern, &choice.name);
    for (; choice.next < files->len && !choice.is_complete; choice.next++) {
        g_autoptr(GError) failure = NULL;
        Checkpoint *checkpoint = checkpoint_open(all[choice.next].dir, all[choice.next].entry,
                                                 &choice.name, folder->options, &failure);
        if (!consider(&choice, checkpoint, &failure, error))
            return false;
    }
    *chosen = all[choice.best];
    return true;
}
