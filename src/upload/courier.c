#include "upload/courier.h"

#include "base/log.h"
#include "base/parallel.h"
#include "base/path.h"
#include "checkpoint/name.h"
#include "upload/order.h"
#include "upload/overlap.h"

/* One object to be stored. */
typedef struct {
    const Depot *depot;
    const Parcel *parcel;
    const Member *member; /* NULL for the parcel's tar. */
    char *path, *mark;
    Blob *content;
    Record record;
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
    record_clear(&item->record);
    object_info_clear(&item->stored);
    g_free(item);
}

char *courier_tar_path(const Parcel *parcel)
{
    return g_strconcat(parcel->path, ".tar", NULL);
}

static FileRef *item_new(const Depot *depot, const Parcel *parcel, const Member *member,
                         _Atomic uint64_t *sent)
{
    FileRef *item = g_new(FileRef, 1);
    *item = (FileRef){.depot = depot, .parcel = parcel, .member = member, .sent = sent};
    item->path = member ? g_strdup(member->path) : courier_tar_path(parcel);
    g_autofree char *seed =
        g_strconcat(journal_sender(depot->journal), member ? " " : " tar ", item->path, NULL);
    item->mark = text_digest(seed, strlen(seed));
    item->record = journal_get(depot->journal, item->path);
    return item;
}

static bool is_ours(const FileRef *item)
{
    const Record *record = &item->record;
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
    const Parcel *parcel = item->parcel;
    g_auto(Name) name;
    name_parse(path_base_name(parcel->path), parcel->kind == PARCEL_FOLDER, NULL, &name);
    bool is_rewritten = parcel->kind == PARCEL_LOOSE
                            ? !name.format && !order_has_parts(parcel)
                            : name.step < 0 && (name.role == ROLE_LAST || name.role == ROLE_BEST);
    int64_t written = member_mtime(item->member ? item->member : parcel_member(parcel, 0));
    return is_rewritten && item->stored.owner_tag && item->stored.mtime > 0 &&
           item->stored.mtime < MIN(item->depot->opened, written);
}

static bool is_packed_member(const Record *record)
{
    return record->packed && !record->version && !record->sending;
}

static bool check_loses_nothing(const FileRef *item, GError **error)
{
    g_autofree char *start = g_strconcat(item->parcel->path, "/", NULL);
    g_autoptr(GPtrArray) paths = journal_find(item->depot->journal, start, is_packed_member);
    for (guint i = 0; i < paths->len; i++)
        if (!parcel_find(item->parcel, paths->pdata[i]))
            return fail(error, CKPT_ERROR_UNSUPPORTED,
                        "%s/%s: conflict: it holds %s, which the local folder no longer has, so it "
                        "is not replaced; rename the folder, or remove the tar",
                        item->depot->target->top->name, item->path, (char *)paths->pdata[i]);
    return true;
}

static bool inspect(size_t index, void *items, GError **error)
{
    FileRef *item = ((GPtrArray *)items)->pdata[index];
    Target *target = item->depot->target;
    item->content =
        item->member ? member_open(item->member, error) : parcel_pack(item->parcel, error);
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
    record_set(&item->record.ticket, ticket);
    return journal_set(item->depot->journal, item->path, &item->record, error) &&
           journal_flush(item->depot->journal, error);
}

/* What cannot be removed for good, as without the permission, must not hold up the uploads. */
static bool abandon(const Depot *depot, const char *path, Record *record, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (!record->ticket)
        return true;
    if (!target_abort(depot->target, path, record->ticket, &failure)) {
        if (error_is(failure, CKPT_ERROR_IO))
            return error_propagate(error, &failure);
        log_warning("%s. An unfinished upload may be left there", failure->message);
    }
    record_set(&record->ticket, NULL);
    return journal_set(depot->journal, path, record, error);
}

static bool has_ticket(const Record *record)
{
    return record->ticket != NULL;
}

bool courier_tidy(const Depot *depot, GError **error)
{
    g_autoptr(GPtrArray) paths = journal_find(depot->journal, "", has_ticket);
    for (guint i = 0; i < paths->len; i++) {
        g_auto(Record) record = journal_get(depot->journal, paths->pdata[i]);
        if (!abandon(depot, paths->pdata[i], &record, error))
            return false;
    }
    return true;
}

static bool record_stored(FileRef *item, bool is_owned, bool is_filled, GError **error)
{
    record_clear(&item->record);
    item->record = (Record){.version = g_strdup(item->stored.version),
                            .stored_time = item->stored.mtime,
                            .owned = is_owned,
                            .packed = !item->member};
    if (is_filled && item->member) {
        item->record.stamp = g_strdup(item->member->stamp);
        item->record.mtime = member_mtime(item->member);
    }
    return journal_set(item->depot->journal, item->path, &item->record, error);
}

static bool put_content(FileRef *item, Blob *content, GError **error)
{
    const Depot *depot = item->depot;
    item->record.sending = true;
    if (!abandon(depot, item->path, &item->record, error) ||
        !journal_set(depot->journal, item->path, &item->record, error))
        return false;
    g_autofree char *replaces = g_steal_pointer(&item->stored.version);
    Put put = {.path = item->path,
               .content = content,
               .replaces = replaces,
               .owner_tag = item->mark,
               .keep_upload_id = keep_upload_id,
               .data = item,
               .sent = item->sent};
    return target_put(depot->target, &put, &item->stored, error) &&
           record_stored(item, true, content == item->content, error);
}

static bool send_item(size_t index, void *items, GError **error)
{
    FileRef *item = ((FileRef **)items)[index];
    if (!item->is_there)
        return put_content(item, item->content, error);
    *item->sent += item->content->size;
    bool is_owned = is_ours(item);
    return abandon(item->depot, item->path, &item->record, error) &&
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

static bool place_guard(const Parcel *held, GPtrArray *items, GError **error)
{
    g_autoptr(GPtrArray) members = g_ptr_array_new();
    guint replaced = 0;
    for (guint i = 0; i < items->len; i++) {
        const FileRef *item = items->pdata[i];
        if (!item->is_there && item->member)
            g_ptr_array_add(members, (void *)item->member);
        replaced += replaces(item);
    }
    const Member *guard = order_guard(held, members, replaced);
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

/* Notes the members as dealt with, though none of them is an object of its own. */
static bool record_members(const Depot *depot, const Parcel *held, bool packed, GError **error)
{
    for (guint i = 0; i < held->members->len; i++) {
        const Member *member = parcel_member(held, i);
        Record record = {.stamp = (char *)member->stamp, .packed = packed};
        if (!journal_set(depot->journal, member->path, &record, error))
            return false;
    }
    return true;
}

bool courier_deliver(const Depot *depot, const Parcel *held, GPtrArray *members, bool is_all,
                     _Atomic uint64_t *sent, GError **error)
{
    bool is_addition;
    if (!overlap_is_addition(depot, held, &is_addition, error))
        return false;
    if (is_addition) {
        log_info("%s: these files were added to a remote checkpoint, and stay local", held->path);
        return record_members(depot, held, false, error);
    }

    bool packs = depot_packs(depot, held);
    g_autoptr(GPtrArray) items = g_ptr_array_new_with_free_func(item_free);
    order_sort(held, members);
    for (guint i = 0; i < (packs ? 1 : members->len); i++) {
        FileRef *item = item_new(depot, held, packs ? NULL : members->pdata[i], sent);
        item->turn = packs ? 0 : 2 * (int)order_stage(held, item->member);
        g_ptr_array_add(items, item);
    }
    if (!parallel_for_dedicated(items->len, TARGET_TRANSFERS, inspect, items, error))
        return false;
    if (replaces_state(items) && !is_all)
        return true;
    if (!overlap_check_whole(depot, held, replaces_state(items), error) ||
        !place_guard(held, items, error) || !send_in_turns(items, error) ||
        (packs && !record_members(depot, held, true, error)))
        return false;
    if (held->kind != PARCEL_LOOSE)
        log_info("%s: uploaded %u file%s to %s", held->path, members->len,
                 members->len == 1 ? "" : "s", depot->target->top->name);
    return journal_flush(depot->journal, error);
}
