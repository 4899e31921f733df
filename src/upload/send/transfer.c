#include "upload/send/transfer.h"

#include "base/log.h"
#include "base/parallel.h"
#include "base/path.h"
#include "checkpoint/name.h"
#include "upload/send/conflicts.h"
#include "upload/send/order.h"

/* One object to be stored. */
typedef struct {
    const UploadContext *context;
    const UploadUnit *unit;
    const UploadFile *member; /* NULL for the unit's tar. */
    char *path, *mark;
    Blob *content;
    JournalEntry record;
    ObjectInfo stored;
    bool is_there; /* The store has these bytes already. */
    int turn;      /* Those of one turn go side by side. */
    _Atomic uint64_t *sent;
} FileRef;

static void item_free(void *data)
{
    FileRef *item = data;
    g_free(item->path);
    g_free(item->mark);
    blob_unref(item->content);
    journal_entry_clear(&item->record);
    object_info_clear(&item->stored);
    g_free(item);
}

char *transfer_tar_path(const UploadUnit *unit)
{
    return g_strconcat(unit->path, ".tar", NULL);
}

static FileRef *item_new(const UploadContext *context, const UploadUnit *unit,
                         const UploadFile *member, _Atomic uint64_t *sent)
{
    FileRef *item = g_new(FileRef, 1);
    *item = (FileRef){.context = context, .unit = unit, .member = member, .sent = sent};
    item->path = member ? g_strdup(member->path) : transfer_tar_path(unit);
    g_autofree char *seed =
        g_strconcat(journal_sender(context->journal), member ? " " : " tar ", item->path, NULL);
    item->mark = text_digest(seed, strlen(seed));
    item->record = journal_get(context->journal, item->path);
    return item;
}

static bool is_ours(const FileRef *item)
{
    const JournalEntry *record = &item->record;
    if (g_strcmp0(record->version, item->stored.version) == 0)
        return record->owned && record->packed == !item->member;
    return record->sending && g_strcmp0(item->stored.owner_tag, item->mark) == 0;
}

/*
 * A job that resumes on another node writes `latest` and `last.ckpt` again. Such a name passes to
 * it from a ckptfs that uploaded it before this mount began, and so is not running beside it.
 */
static bool is_inherited(const FileRef *item)
{
    const UploadUnit *unit = item->unit;
    g_auto(Name) name;
    name_parse(path_base_name(unit->path), unit->kind == UNIT_FOLDER, NULL, &name);
    bool is_rewritten = unit->kind == UNIT_LOOSE
                            ? !name.format && !order_has_parts(unit)
                            : name.step < 0 && (name.role == ROLE_LAST || name.role == ROLE_BEST);
    int64_t written = upload_file_mtime(item->member ? item->member : unit_file(unit, 0));
    return is_rewritten && item->stored.owner_tag && item->stored.mtime > 0 &&
           item->stored.mtime < MIN(item->context->opened, written);
}

static bool is_packed_member(const JournalEntry *record)
{
    return record->packed && !record->version && !record->sending;
}

static bool check_loses_nothing(const FileRef *item, GError **error)
{
    g_autofree char *start = g_strconcat(item->unit->path, "/", NULL);
    g_autoptr(GPtrArray) paths = journal_find(item->context->journal, start, is_packed_member);
    for (guint i = 0; i < paths->len; i++)
        if (!unit_find(item->unit, paths->pdata[i]))
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s/%s: conflict: it holds %s, which the local folder no longer has, so it "
                        "is not replaced; rename the folder, or remove the tar",
                        item->context->target->top->name, item->path, (char *)paths->pdata[i]);
    return true;
}

static bool inspect(size_t index, void *items, GError **error)
{
    FileRef *item = ((GPtrArray *)items)->pdata[index];
    Target *target = item->context->target;
    item->content =
        item->member ? upload_file_open(item->member, error) : unit_pack(item->unit, error);
    if (!item->content || !target_stat(target, item->path, &item->stored, error))
        return false;
    if (!item->stored.version)
        return true;
    bool is_outdated = is_ours(item) && item->member && item->record.stamp && !item->record.sending;
    if (!is_outdated &&
        !target_compare(target, item->path, &item->stored, item->content, &item->is_there, error))
        return false;
    if (item->is_there)
        return true;
    if (is_ours(item) || is_inherited(item))
        return item->member || check_loses_nothing(item, error);
    return fail(error, CKPT_ERROR_UNSUPPORTED,
                "%s/%s: conflict: someone else wrote it, so it is not overwritten; rename the "
                "local copy, or remove the stored one",
                target->top->name, item->path);
}

static bool keep_upload_id(const char *ticket, void *data, GError **error)
{
    FileRef *item = data;
    journal_set_text(&item->record.ticket, ticket);
    return journal_set(item->context->journal, item->path, &item->record, error) &&
           journal_flush(item->context->journal, error);
}

/* What cannot be removed for good, as without the permission, must not hold up the uploads. */
static bool abandon(const UploadContext *context, const char *path, JournalEntry *record,
                    GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (!record->ticket)
        return true;
    if (!target_abort(context->target, path, record->ticket, &failure)) {
        if (error_is(failure, CKPT_ERROR_IO))
            return error_propagate(error, &failure);
        log_warning("%s. An unfinished upload may be left there", failure->message);
    }
    journal_set_text(&record->ticket, NULL);
    return journal_set(context->journal, path, record, error);
}

static bool has_ticket(const JournalEntry *record)
{
    return record->ticket != NULL;
}

bool transfer_tidy(const UploadContext *context, GError **error)
{
    g_autoptr(GPtrArray) paths = journal_find(context->journal, "", has_ticket);
    for (guint i = 0; i < paths->len; i++) {
        g_auto(JournalEntry) record = journal_get(context->journal, paths->pdata[i]);
        if (!abandon(context, paths->pdata[i], &record, error))
            return false;
    }
    return true;
}

static bool record_stored(FileRef *item, bool is_owned, bool is_filled, GError **error)
{
    journal_entry_clear(&item->record);
    item->record = (JournalEntry){.version = g_strdup(item->stored.version),
                                  .stored_time = item->stored.mtime,
                                  .owned = is_owned,
                                  .packed = !item->member};
    if (is_filled && item->member) {
        item->record.stamp = g_strdup(item->member->stamp);
        item->record.mtime = upload_file_mtime(item->member);
    }
    return journal_set(item->context->journal, item->path, &item->record, error);
}

static bool put_content(FileRef *item, Blob *content, GError **error)
{
    const UploadContext *context = item->context;
    item->record.sending = true;
    if (!abandon(context, item->path, &item->record, error) ||
        !journal_set(context->journal, item->path, &item->record, error))
        return false;
    g_autofree char *replaces = g_steal_pointer(&item->stored.version);
    Put put = {.path = item->path,
               .content = content,
               .replaces = replaces,
               .owner_tag = item->mark,
               .keep_upload_id = keep_upload_id,
               .data = item,
               .sent = item->sent};
    return target_put(context->target, &put, &item->stored, error) &&
           record_stored(item, true, content == item->content, error);
}

static bool send_item(size_t index, void *items, GError **error)
{
    FileRef *item = ((FileRef **)items)[index];
    if (!item->is_there)
        return put_content(item, item->content, error);
    *item->sent += item->content->size;
    bool is_owned = is_ours(item);
    return abandon(item->context, item->path, &item->record, error) &&
           record_stored(item, is_owned, true, error);
}

static int by_turn(const void *a, const void *b)
{
    return (*(FileRef *const *)a)->turn - (*(FileRef *const *)b)->turn;
}

static bool replaces(const FileRef *item)
{
    return !item->is_there && item->stored.version;
}

static bool replaces_state(const GPtrArray *items)
{
    for (guint i = 0; i < items->len; i++) {
        const FileRef *item = items->pdata[i];
        if (item->member && replaces(item) && name_holds_state(item->path))
            return true;
    }
    return false;
}

static bool place_guard(const UploadUnit *held, GPtrArray *items, GError **error)
{
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    guint replaced = 0;
    for (guint i = 0; i < items->len; i++) {
        const FileRef *item = items->pdata[i];
        if (!item->is_there && item->member)
            g_ptr_array_add(files, (void *)item->member);
        replaced += replaces(item);
    }
    const UploadFile *guard = order_guard(held, files, replaced);
    for (guint i = 0; guard && i < items->len; i++) {
        FileRef *item = items->pdata[i];
        if (item->member != guard)
            continue;
        /* An earlier save's markers would vouch for new weights, so those come after the new ones.
         */
        item->turn = (replaced ? 2 * STAGE_MARKER : item->turn) + 1;
        g_autoptr(Blob) nothing = blob_zeros(0);
        return put_content(item, nothing, error);
    }
    return true;
}

static bool send_in_turns(GPtrArray *items, GError **error)
{
    g_ptr_array_sort(items, by_turn);
    FileRef **all = (FileRef **)items->pdata;
    for (guint start = 0, end; start < items->len; start = end) {
        for (end = start; end < items->len && all[end]->turn == all[start]->turn;)
            end++;
        if (!parallel_for_dedicated(end - start, TARGET_TRANSFERS, send_item, (void *)(all + start),
                                    error))
            return false;
    }
    return true;
}

/* Notes the files as dealt with, though none of them is an object of its own. */
static bool record_members(const UploadContext *context, const UploadUnit *held, bool packed,
                           GError **error)
{
    for (guint i = 0; i < held->files->len; i++) {
        const UploadFile *member = unit_file(held, i);
        JournalEntry record = {.stamp = (char *)member->stamp, .packed = packed};
        if (!journal_set(context->journal, member->path, &record, error))
            return false;
    }
    return true;
}

bool transfer_deliver(const UploadContext *context, const UploadUnit *held, GPtrArray *files,
                      bool is_all, _Atomic uint64_t *sent, GError **error)
{
    bool is_addition;
    if (!overlap_is_addition(context, held, &is_addition, error))
        return false;
    if (is_addition) {
        log_info("%s: these files were added to a remote checkpoint, and stay local", held->path);
        return record_members(context, held, false, error);
    }

    bool packs = depot_packs(context, held);
    g_autoptr(GPtrArray) items = g_ptr_array_new_with_free_func(item_free);
    order_sort(held, files);
    for (guint i = 0; i < (packs ? 1 : files->len); i++) {
        FileRef *item = item_new(context, held, packs ? NULL : files->pdata[i], sent);
        item->turn = packs ? 0 : 2 * (int)order_stage(held, item->member);
        g_ptr_array_add(items, item);
    }
    if (!parallel_for_dedicated(items->len, TARGET_TRANSFERS, inspect, items, error))
        return false;
    if (replaces_state(items) && !is_all)
        return true;
    if (!overlap_check_whole(context, held, replaces_state(items), error) ||
        !place_guard(held, items, error) || !send_in_turns(items, error) ||
        (packs && !record_members(context, held, true, error)))
        return false;
    if (held->kind != UNIT_LOOSE)
        log_info("%s: uploaded %u file%s to %s", held->path, files->len, files->len == 1 ? "" : "s",
                 context->target->top->name);
    return journal_flush(context->journal, error);
}
