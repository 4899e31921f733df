#include "upload/local/writes.h"

#include "base/log.h"
#include "base/path.h"
#include "base/time.h"
#include "checkpoint/name.h"
#include "saves/saves_dir.h"
#include "store/local/own_changes.h"
#include "upload/local/job.h"
#include "write/edit.h"
#include "write/removal.h"

#include <stdatomic.h>

/* A writer that bypasses the mount may outlive it, and is given this long to show itself. */
#define UNKNOWN_WRITER_GRACE (60 * NANO)

#define FOUND_EARLY (2 * NANO)
#define SHORTEST_SAVE_INTERVAL (5 * NANO)
#define INTERVAL_PER_SAVE_TIME 20

void last_seen_clear(LastSeen *seen)
{
    listing_unref(seen->listing);
}

LastSeen writes_last_seen(const UploadContext *context, const char *path)
{
    g_autoptr(Dir) dir = saves_dir_new(context->source->store);
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++) {
        g_autoptr(Listing) listing = listing_cache_peek(context->source->listings, dir->id);
        const Entry *entry = listing ? listing_find(listing, *name) : NULL;
        g_autofree char *tar = unit_tar_path(*name);
        const Entry *packed = listing && !entry ? listing_find(listing, tar) : NULL;
        if (listing && (!name[1] || !entry || entry->kind != ENTRY_DIR))
            return (LastSeen){!name[1] || !packed, packed != NULL,
                              name[1] ? NULL : listing_ref(listing),
                              name[1] ? NULL
                              : entry ? entry
                                      : packed};
        g_autoptr(Dir) parent = dir;
        dir = dir_open_dir(parent, entry ? entry : &(Entry){.name = *name, .kind = ENTRY_DIR});
    }
    return (LastSeen){0};
}

/* One write, to each name that it may be a part of. */
typedef struct {
    const UploadContext *context;
    int64_t time;
    Job job;
    const char *file;
    bool is_straight;     /* It bypassed the mount. */
    bool is_in_place;     /* It cannot be the start of the next save. */
    int64_t file_written; /* When the file was written before... */
    bool existed;         /* ...if ever. */
    bool is_stored;       /* Another node has written it. */
} Write;

static int64_t next_time(void)
{
    static _Atomic int64_t last;
    int64_t now = upload_now(), before = last, next;
    /* A clock that is set back by much is followed. */
    do
        next = now > before || before - now > NANO ? now : before + 1;
    while (!atomic_compare_exchange_weak(&last, &before, next));
    return next;
}

bool writes_have_ended(const UploadContext *context, const JournalEntry *name)
{
    if (name->writer)
        return name->last_write < context->opened ||
               (name->writer > 0 && job_has_ended(name->writer, name->writer_started));
    return name->last_write < context->opened &&
           upload_now() - name->last_write > UNKNOWN_WRITER_GRACE;
}

static void begin_round(JournalEntry *name, int64_t time)
{
    name->markers_from = name->closed ? name->closed : name->round_began ? time : 1;
    name->round_began = time;
    name->closed = name->added = 0;
    name->is_replacing = name->is_counted = false;
}

/* A file that was added to a stored save is either its last, or the first of the next. */
static bool starts_with_addition(const JournalEntry *name, int64_t time)
{
    return name->added && name->pause_before_added > SHORTEST_SAVE_INTERVAL &&
           (time - name->added) * INTERVAL_PER_SAVE_TIME < name->pause_before_added;
}

static void count_state(const Write *write, JournalEntry *name, bool has_step, bool is_new_job)
{
    SaveAttempt *attempt = &name->attempt;
    int64_t opened = write->context->opened;
    if (is_new_job || !name->attempt_began) {
        *attempt = (SaveAttempt){.since = write->time < opened ? job_boot_time() : opened};
        name->attempt_began = write->time;
        name->bursts = (Bursts){0};
        name->is_counted = false;
        if (!write->is_straight || !name->round_began)
            begin_round(name, write->time);
    }
    /* Within one job, a step is saved once, however often a file of it is written. */
    bool is_again = write->file_written >= name->round_began &&
                    (name->closed || !(has_step || write->is_in_place));
    bool replaces = write->existed || (write->is_stored && name->closed);
    if (is_again || (replaces && name->closed))
        begin_round(name, starts_with_addition(name, write->time) ? name->added : write->time);
    if (!write->is_straight && !write->is_in_place &&
        bursts_note(&name->bursts, write->file, write->time, write->file_written)) {
        name->round_began = MIN(name->round_began, name->bursts.began);
        name->markers_from = MIN(name->markers_from, name->bursts.began);
    }
    if (!replaces && name->closed) {
        name->added = write->time;
        name->pause_before_added = write->time - attempt->written;
    }
    name->is_replacing |= write->existed && write->file_written < name->round_began;
    if (!name->is_counted && (replaces || name->was_emptied || !attempt->round)) {
        name->is_counted = true;
        attempt->round++;
        attempt->previous = attempt->written;
    }
    attempt->since = MIN(MAX(attempt->since, write->job.since), write->time);
    attempt->written = MAX(attempt->written, write->time);
    name->closed = 0;
}

static void note_seen(JournalEntry *name, const char *own, const LastSeen *seen, int64_t time)
{
    const char *version = !seen->entry ? "" : seen->entry->version ? seen->entry->version : "/";
    journal_set_text(&name->seen, seen->is_known ? version : NULL);
    const Listing *withheld = seen->listing ? seen->listing->withheld : NULL;
    const Entry *entry = seen->entry || !withheld ? seen->entry : listing_find(withheld, own);
    name->seen_time = entry ? saves_dir_summary(entry).time : 0;
    name->seen_tar = seen->entry && seen->is_tar;
    name->began = time;
}

/* `is_state` says that the write counts toward a round. */
static void note_name(const Write *write, const char *path, bool is_folder, bool is_state)
{
    const UploadContext *context = write->context;
    g_auto(JournalEntry) before = journal_get(context->journal, path);
    bool has_ended = before.last_write && writes_have_ended(context, &before);
    bool is_new_job = before.attempt_began < context->opened && write->time >= context->opened;
    /* While its own unsent copy is what this node shows, it sees nothing newer. */
    bool looks = !before.is_dirty || (has_ended && before.removed);
    g_auto(LastSeen) seen =
        looks && write->time >= context->opened ? writes_last_seen(context, path) : (LastSeen){0};
    bool has_step = is_folder && discover_step(&context->discovery, path, true) >= 0;
    bool is_unit = is_folder ? discover_is_checkpoint_name(&context->discovery, path)
                             : discover_may_be(&context->discovery, path);

    JournalEntry *name = journal_edit(context->journal, path);
    if (looks)
        note_seen(name, path_base_name(path), &seen, write->time);
    if (is_unit && !name->kind)
        name->kind = 1 + (is_folder ? UNIT_FOLDER : UNIT_FILE);
    if (name->removed && !name->removal_is_due && (!is_folder || name->kind))
        name->removed = 0;
    /* A job that has ended stays so for the next state file, whatever is written before that. */
    if (has_ended && write->job.since > name->attempt.written)
        name->attempt_began = 0;
    if (is_state) {
        count_state(write, name, has_step, is_new_job);
        name->saver = write->job.own;
    }
    if (!write->is_straight && (has_ended || !name->writer || !name->is_dirty)) {
        name->writer = write->job.pid ? write->job.pid : -1;
        name->writer_started = write->job.started;
    } else if (write->is_straight && has_ended && !write->is_in_place) {
        name->writer = 0;
    }
    name->is_dirty = true;
    name->is_freed = false;
    name->last_write = MAX(name->last_write, write->time);
    journal_commit(context->journal, NULL);
}

/* Which folder is the checkpoint may show only later, so each that could be is told. */
static void note_folders(const Write *write, const char *path, bool is_state)
{
    g_autofree char *above = g_strdup(path);
    bool is_parent = true;
    for (char *slash; (slash = strrchr(above, '/')); is_parent = false) {
        *slash = '\0';
        if ((is_parent && is_state) || discover_may_be_folder(&write->context->discovery, above))
            note_name(write, above, true, is_state);
    }
}

static void note_file(Write write, const char *path, bool is_change, Writing writing,
                      const char *stamp)
{
    Journal *journal = write.context->journal;
    g_auto(JournalEntry) before = journal_get(journal, path);
    write.file = path;
    write.file_written = before.written;
    write.existed = before.written || before.noted;
    g_auto(LastSeen) seen =
        is_change && !write.existed ? writes_last_seen(write.context, path) : (LastSeen){0};
    write.is_stored = seen.entry != NULL;
    /* The mount makes a file a moment before it says so, and it may have been found in between. */
    write.is_in_place |=
        !write.is_straight && before.found && write.time - before.found < FOUND_EARLY;
    /* Markers and indexes are written last, so one that is rewritten alone begins no save. */
    note_folders(&write, path, is_change && file_is_state(path) && name_holds_state(path));
    note_name(&write, path, false, is_change);
    JournalEntry *file = journal_edit(journal, path);
    file->written = is_change ? write.time : file->written;
    file->found = write.is_straight ? write.time : 0;
    file->is_due |= !write.is_straight;
    if (writing != WRITING_IN_PLACE || file->writing == WRITING_NO)
        file->writing = writing;
    if (stamp)
        journal_set_text(&file->noted, stamp);
    journal_commit(journal, NULL);
}

static Write write_by_caller(const UploadContext *context)
{
    return (Write){context, next_time(), .job = job_of(context_get()->pid)};
}

void writes_note(const UploadContext *context, const char *path, WriteKind kind)
{
    if (discover_ignores(&context->discovery, path))
        return;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->writes);
    Write write = write_by_caller(context);
    if (kind != WRITE_FOLDER)
        note_file(write, path, kind == WRITE_ANEW,
                  kind == WRITE_MODIFY ? WRITING_IN_PLACE : WRITING_COUNTED, NULL);
    else if (discover_may_be_folder(&context->discovery, path))
        note_name(&write, path, true, false);
}

static void note_arrived(Write write, const char *path)
{
    const UploadContext *context = write.context;
    struct stat status;
    if (!upload_stat(context, path, &status) || discover_ignores(&context->discovery, path))
        return;
    if (!S_ISDIR(status.st_mode)) {
        char stamp[LOCAL_VERSION_SIZE];
        local_content_version(&status, stamp);
        g_auto(JournalEntry) known = journal_get(context->journal, path);
        bool is_open = local_layer_is_open(context->local, path) || S_ISLNK(status.st_mode);
        note_file(write, path, g_strcmp0(known.noted, stamp) != 0,
                  is_open ? WRITING_COUNTED : WRITING_NO, stamp);
        return;
    }
    if (discover_may_be_folder(&context->discovery, path)) {
        note_name(&write, path, true, false);
        JournalEntry *name = journal_edit(context->journal, path);
        name->was_emptied = name->has_arrived = true;
        journal_commit(context->journal, NULL);
    }
    g_autofree char *folder = g_build_filename(context->discovery.top->name, path, NULL);
    g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);
    for (const char *name; dir && (name = g_dir_read_name(dir));) {
        g_autofree char *child = path_join(path, name);
        note_arrived(write, child);
    }
}

void writes_note_arrival(const UploadContext *context, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->writes);
    note_arrived(write_by_caller(context), path);
}

bool writes_note_removal(const UploadContext *context, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->writes);
    /* Under the lock, or an upload of the name that ends now would lift the whiteout again. */
    g_autofree char *full = path_join(local_layer_prefix(context->local), path);
    g_autoptr(GError) failure = NULL;
    /* A full disk must not keep anyone from making room, and the marks hold until the unmount. */
    if (!removal_hide(context->local, full, &failure))
        log_warning("%s", failure->message);
    if (path_is_excluded(context->options->excluded, path))
        return false;
    g_auto(LastSeen) seen = writes_last_seen(context, path);
    JournalEntry *name = journal_edit(context->journal, path);
    name->removed = next_time();
    name->removal_is_due = name->is_freed = false;
    name->was_emptied = true;
    name->has_arrived = false;
    if (name->round_began && name->is_counted)
        begin_round(name, name->removed);
    if (!name->is_dirty)
        note_seen(name, path_base_name(path), &seen, name->removed);
    journal_commit(context->journal, NULL);
    return true;
}

static void observe_file(const UploadContext *context, const UploadFile *file)
{
    g_auto(JournalEntry) known = journal_get(context->journal, file->path);
    bool has_changed = g_strcmp0(known.noted, file->stamp) != 0;
    if (!has_changed && !known.writing)
        return;
    /* The mount may have opened it, or written it again, since it was listed. */
    struct stat status;
    char stamp[LOCAL_VERSION_SIZE];
    if (upload_is_open(context, file) || stat(file->file, &status) != 0)
        return;
    local_content_version(&status, stamp);
    if (!g_str_equal(stamp, file->stamp))
        return;
    if (has_changed && known.writing != WRITING_COUNTED) {
        int64_t changed = local_change_time(&status);
        /* It may have been open when the last mount died. */
        bool is_earlier =
            changed < context->opened && !(known.writing && known.last_write >= context->opened);
        Write write = {context, is_earlier ? changed : next_time(), .is_straight = true,
                       .is_in_place = known.writing == WRITING_IN_PLACE};
        note_file(write, file->path, true, WRITING_NO, file->stamp);
        return;
    }
    JournalEntry *entry = journal_edit(context->journal, file->path);
    entry->writing = WRITING_NO;
    journal_set_text(&entry->noted, file->stamp);
    journal_commit(context->journal, NULL);
}

static int oldest_first(const void *one, const void *other)
{
    int64_t a = local_change_time(&(*(UploadFile *const *)one)->status);
    int64_t b = local_change_time(&(*(UploadFile *const *)other)->status);
    return (a > b) - (a < b);
}

void writes_observe(const UploadContext *context, const UploadUnit *unit)
{
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    g_ptr_array_extend(files, unit->files, NULL, NULL);
    g_ptr_array_sort(files, oldest_first);
    for (guint i = 0; i < files->len; i++) {
        g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->writes);
        observe_file(context, files->pdata[i]);
    }
    g_auto(JournalEntry) known = journal_get(context->journal, unit->path);
    if (known.kind == 1 + unit->kind)
        return;
    journal_edit(context->journal, unit->path)->kind = 1 + unit->kind;
    journal_commit(context->journal, NULL);
}

bool writes_are_counted(const UploadContext *context, const UploadUnit *unit)
{
    for (guint i = 0; i < unit->files->len; i++) {
        g_auto(JournalEntry) entry = journal_get(context->journal, unit_file(unit, i)->path);
        if (g_strcmp0(entry.noted, unit_file(unit, i)->stamp) != 0)
            return false;
    }
    return true;
}

static bool is_dirty(const JournalEntry *entry)
{
    return entry->is_dirty;
}

/* It was uploaded as the round wrote it and not removed by name, so the stored one shows. */
static bool is_in_stored_round(const JournalEntry *file, const JournalEntry *name)
{
    return file->written >= name->round_began && !file->was_emptied && file->stamp &&
           g_strcmp0(file->stamp, file->noted) == 0;
}

/* Should a file that the save lacks be written now, it is an addition, and not the next save. */
static void forget_absent_files(const UploadContext *context, const char *path)
{
    g_auto(JournalEntry) name = journal_get(context->journal, path);
    struct stat status;
    g_autoptr(GPtrArray) paths =
        upload_stat(context, path, &status) ? journal_find(context->journal, path, NULL) : NULL;
    for (guint i = 0; paths && i < paths->len; i++) {
        g_auto(JournalEntry) known = journal_get(context->journal, paths->pdata[i]);
        if (is_in_stored_round(&known, &name) || upload_stat(context, paths->pdata[i], &status))
            continue;
        JournalEntry *file = journal_edit(context->journal, paths->pdata[i]);
        file->written = 0;
        journal_set_text(&file->noted, NULL);
        journal_commit(context->journal, NULL);
    }
}

void writes_settle(const UploadContext *context, const char *path, int64_t last_write,
                   const StoredAs *stored)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->writes);
    JournalEntry *name = journal_edit(context->journal, path);
    bool is_all = name->last_write == last_write;
    if (stored && stored->time) {
        name->save_time = stored->time;
        name->save_revision = stored->revision;
    }
    journal_set_text(&name->unfinished, stored ? stored->unfinished : NULL);
    if (is_all && !name->unfinished) {
        name->closed = stored ? next_time() : name->closed;
        name->was_emptied = name->has_arrived = false;
    }
    journal_commit(context->journal, NULL);
    if (is_all && stored && !stored->unfinished)
        forget_absent_files(context, path);
    g_autoptr(GPtrArray) paths = is_all ? journal_find(context->journal, path, is_dirty) : NULL;
    for (guint i = 0; paths && i < paths->len; i++) {
        journal_edit(context->journal, paths->pdata[i])->is_dirty = false;
        journal_commit(context->journal, NULL);
    }
}

static bool is_removed(const JournalEntry *entry)
{
    return entry->removed != 0;
}

void writes_lift_whiteout(const UploadContext *context, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(context->writes);
    g_autoptr(GPtrArray) removed = journal_find(context->journal, path, is_removed);
    g_autofree char *full = path_join(local_layer_prefix(context->local), path);
    g_autoptr(GError) failure = NULL;
    if (removed->len == 0 && !edit_unhide(context->tree, full, &failure))
        log_warning("%s", failure->message);
}

bool writes_is_old(const UploadContext *context, const UploadUnit *unit, const JournalEntry *name,
                   const UploadFile *file)
{
    g_auto(JournalEntry) entry = journal_get(context->journal, file->path);
    return unit->kind == UNIT_FOLDER && file_is_state(file->path) &&
           entry.written < (name_holds_state(file->path) ? name->round_began : name->markers_from);
}

GPtrArray *writes_find_lost(const UploadContext *context, const UploadUnit *unit,
                            const JournalEntry *name)
{
    GPtrArray *paths = journal_find(context->journal, unit->path, is_dirty);
    for (guint i = paths->len; i-- > 0;) {
        const char *path = paths->pdata[i];
        g_auto(JournalEntry) file = journal_get(context->journal, path);
        if (!file.written || file.written < name->round_began || file.removed ||
            g_str_equal(path, unit->path) || !name_holds_state(path) || unit_find(unit, path))
            g_ptr_array_remove_index(paths, i);
    }
    return paths;
}

bool writes_check_one_save(const UploadContext *context, const UploadUnit *unit, bool *is_part,
                           GError **error)
{
    g_auto(JournalEntry) name = journal_get(context->journal, unit->path);
    g_autoptr(GPtrArray) old = g_ptr_array_new();
    g_autoptr(GPtrArray) ranks = g_ptr_array_new();
    for (guint i = 0; i < unit->files->len; i++) {
        const UploadFile *file = unit_file(unit, i);
        if (writes_is_old(context, unit, &name, file))
            g_ptr_array_add(old, file->path);
        else if (file_is_state(file->path) && strpbrk(unit_relative(unit, file), "0123456789"))
            g_ptr_array_add(ranks, file->path);
    }
    const char *mixed = name.is_replacing && old->len ? old->pdata[0] : NULL;
    *is_part = ranks->len > 0;
    for (guint i = 0; i < old->len; i++) {
        g_auto(JournalEntry) file = journal_get(context->journal, old->pdata[i]);
        *is_part &= file.written < name.attempt_began;
        for (guint j = 0; j < ranks->len && !mixed && file.written < name.attempt_began; j++)
            mixed = paths_are_twins(old->pdata[i], ranks->pdata[j]) ? old->pdata[i] : NULL;
    }
    /* Old files that are those of the whole stored save were the same in both. */
    bool are_stored = name.closed && name.save_revision >= 0;
    for (guint i = 0; mixed && are_stored && i < old->len; i++)
        are_stored = !needs_upload(context, unit_find(unit, old->pdata[i]));
    if (!mixed || are_stored) {
        *is_part = false;
        return true;
    }
    return fail(
        error, CKPT_ERROR_INCOMPLETE,
        "%s: is incomplete: it is being saved anew, but %s is still of an earlier save; let "
        "the save finish, or remove that file",
        unit->path, path_within(mixed, unit->path));
}
