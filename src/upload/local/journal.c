#include "upload/local/journal.h"

#include "base/json_fields.h"
#include "base/log.h"
#include "base/path.h"
#include "upload/local/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define FORMAT_VERSION 2
/* The file is written afresh once it has this many lines that later ones have replaced. */
#define SLACK_LINES 10000
/* Room ahead of the file's end: a full disk must not stop the uploads that would free it. */
#define RESERVE (1 << 20)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FILE, fclose)

struct Journal {
    char *file, *sender, *target;
    GMutex lock; /* Guards the fields below. Taken last. */
    GTree *entries;
    char *edited, *before; /* The path of the entry that is being changed, and its line. */
    int fd;
    size_t lines;
    off_t reserved;
    bool is_torn; /* The file is not what `entries` are, and cannot be added to. */
};

#define TEXT(member) JSON_TEXT(JournalEntry, member)
#define INT(member) JSON_INT(JournalEntry, member)
#define FLAG(member) JSON_FLAG(JournalEntry, member)

static const JsonField fields[] = {
    TEXT(stamp),
    INT(ctime),
    TEXT(version),
    FLAG(owned),
    FLAG(sending),
    {"ticket", json_type_string, offsetof(JournalEntry, upload_id)},
    FLAG(packed),
    FLAG(is_due),
    TEXT(noted),
    INT(writing),
    INT(written),
    INT(kind),
    INT(attempt.since),
    INT(attempt.round),
    INT(attempt.previous),
    INT(attempt.written),
    INT(attempt_began),
    INT(round_began),
    INT(last_write),
    INT(writer),
    INT(writer_started),
    FLAG(is_counted),
    FLAG(is_replacing),
    INT(closed),
    INT(added),
    INT(pause_before_added),
    INT(markers_from),
    FLAG(has_arrived),
    FLAG(was_emptied),
    FLAG(is_dirty),
    TEXT(seen),
    INT(seen_time),
    INT(began),
    FLAG(seen_tar),
    INT(save_time),
    INT(save_revision),
    TEXT(unfinished),
    FLAG(is_freed),
    INT(removed),
    FLAG(removal_is_due),
    INT(rotated),
    INT(access_set),
    {0},
};

void journal_entry_clear(JournalEntry *entry)
{
    for (const JsonField *field = fields; field->name; field++)
        if (field->type == json_type_string)
            g_free(G_STRUCT_MEMBER(char *, entry, field->offset));
    *entry = (JournalEntry){0};
}

void journal_set_text(char **field, const char *text)
{
    g_autofree char *old = *field;
    *field = g_strdup(text);
}

static void entry_free(void *entry)
{
    journal_entry_clear(entry);
    g_free(entry);
}

static char *print_entry(const char *path, const JournalEntry *entry)
{
    g_autoptr(json_object) object = json_fields_print(fields, entry);
    g_autofree char *encoded = g_uri_escape_string(path, "/=", FALSE);
    json_set_text(object, "path", encoded);
    return json_fields_line(object);
}

/* Format 1 knew files as they were uploaded, and folders by their times. */
static void migrate(JournalEntry *entry, json_object *object)
{
    entry->noted = g_strdup(entry->stamp);
    if (entry->stamp && entry->version)
        entry->kind = 1 + UNIT_FILE;
    else if (json_member(object, "mtime", json_type_int) && !entry->version)
        entry->kind = 1 + UNIT_FOLDER;
    /* A file that it added to a stored checkpoint counted as dealt with, but stayed local. */
    if (!entry->version && !entry->packed)
        g_clear_pointer(&entry->stamp, g_free);
}

static bool parse_entry(Journal *journal, json_object *object, int format, bool is_same_target)
{
    const char *encoded = json_text(object, "path");
    g_autofree char *path = encoded ? g_uri_unescape_string(encoded, NULL) : NULL;
    if (!path)
        return false;
    if (json_object_object_length(object) == 1) {
        g_tree_remove(journal->entries, path);
        return true;
    }
    JournalEntry *entry = g_new0(JournalEntry, 1);
    json_fields_parse(object, fields, entry);
    if (format == 1)
        migrate(entry, object);
    if (!is_same_target) {
        g_clear_pointer(&entry->stamp, g_free);
        g_clear_pointer(&entry->seen, g_free);
        entry->save_time = entry->seen_time = entry->removed = 0;
        entry->is_freed = false;
        entry->is_dirty = true;
    }
    g_tree_replace(journal->entries, g_steal_pointer(&path), entry);
    return true;
}

static bool parse_header(Journal *journal, json_object *header, int *format, GError **error)
{
    static Pattern plain = {.source = "^[a-z\\d]{1,64}$"};
    double version = 0;
    const char *sender = json_text(header, "sender");
    if (json_number(header, "version", &version) && version > FORMAT_VERSION)
        return fail(error, CKPT_ERROR_USAGE,
                    "%s: is a journal of version %g; mount with the newer ckptfs that wrote it",
                    journal->file, version);
    if ((version != 1 && version != FORMAT_VERSION) || !sender || !pattern_matches(&plain, sender))
        return fail(error, CKPT_ERROR_USAGE,
                    "%s: is not an upload journal; remove it, and local files are compared with "
                    "the store's",
                    journal->file);
    journal->sender = g_strdup(sender);
    *format = (int)version;
    return true;
}

static bool fail_disk(const Journal *journal, GError **error)
{
    return fail(error, CKPT_ERROR_IO, "%s: %s; check the disk of --state-dir", journal->file,
                g_strerror(errno));
}

static bool load(Journal *journal, GError **error)
{
    g_autoptr(FILE) stream = fopen(journal->file, "re");
    if (!stream)
        return errno == ENOENT || fail_disk(journal, error);
    g_autofree char *line = NULL;
    size_t capacity = 0, damaged = 0;
    bool is_same_target = false;
    int format = 0;
    for (ssize_t len; (len = getline(&line, &capacity, stream)) > 0;) {
        g_autoptr(json_object) object = json_parse(journal->file, line, (size_t)len, NULL);
        journal->is_torn = line[len - 1] != '\n';
        if (journal->sender) {
            journal->lines++;
            damaged += !parse_entry(journal, object, format, is_same_target) && !journal->is_torn;
            continue;
        }
        if (!parse_header(journal, object, &format, error))
            return false;
        is_same_target = g_strcmp0(json_text(object, "target"), journal->target) == 0;
    }
    journal->is_torn |= damaged || !is_same_target || format != FORMAT_VERSION;
    if (damaged)
        log_warning("%s: dropped %zu damaged line%s; files are compared with the store's instead",
                    journal->file, damaged, damaged == 1 ? "" : "s");
    return !ferror(stream) || fail_disk(journal, error);
}

static bool reopen(Journal *journal, GError **error)
{
    if (journal->fd >= 0)
        close(journal->fd);
    journal->fd = open(journal->file, O_WRONLY | O_APPEND | O_CLOEXEC);
    journal->is_torn = journal->fd < 0;
    journal->reserved = 0;
    return journal->fd >= 0 || fail_disk(journal, error);
}

static bool rewrite(Journal *journal, GError **error)
{
    g_autoptr(json_object) header = json_object_new_object();
    json_object_object_add(header, "version", json_object_new_int(FORMAT_VERSION));
    json_set_text(header, "sender", journal->sender);
    json_set_text(header, "target", journal->target);
    g_autofree char *first = json_fields_line(header);
    g_autoptr(GString) text = g_string_new(first);
    for (GTreeNode *node = g_tree_node_first(journal->entries); node;
         node = g_tree_node_next(node)) {
        g_autofree char *line = print_entry(g_tree_node_key(node), g_tree_node_value(node));
        g_string_append(text, line);
    }

    g_autoptr(GError) failure = NULL;
    if (!g_file_set_contents_full(journal->file, text->str, (gssize)text->len,
                                  G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                  0600, &failure))
        return fail(error, CKPT_ERROR_IO, "%s; check the disk of --state-dir", failure->message);
    journal->lines = (size_t)g_tree_nnodes(journal->entries);
    return reopen(journal, error);
}

static int compare_paths(const void *one, const void *other, G_GNUC_UNUSED void *unused)
{
    return strcmp(one, other);
}

Journal *journal_open(const char *file, const char *target, GError **error)
{
    g_autoptr(Journal) journal = g_new0(Journal, 1);
    journal->file = g_strdup(file);
    journal->target = text_digest(target, strlen(target));
    journal->entries = g_tree_new_full(compare_paths, NULL, g_free, entry_free);
    journal->fd = -1;
    g_mutex_init(&journal->lock);
    if (!load(journal, error))
        return NULL;
    if (!journal->sender) {
        g_autofree char *random = g_uuid_string_random();
        journal->sender = text_digest(random, strlen(random));
        journal->is_torn = true;
    }
    return (journal->is_torn ? rewrite : reopen)(journal, error) ? g_steal_pointer(&journal) : NULL;
}

void journal_close(Journal *journal)
{
    if (journal->fd >= 0)
        close(journal->fd);
    g_tree_unref(journal->entries);
    g_mutex_clear(&journal->lock);
    g_free(journal->file);
    g_free(journal->sender);
    g_free(journal->target);
    g_free(journal);
}

const char *journal_sender(const Journal *journal)
{
    return journal->sender;
}

JournalEntry journal_get(Journal *journal, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);
    const JournalEntry *entry = g_tree_lookup(journal->entries, path);
    JournalEntry copy = entry ? *entry : (JournalEntry){0};
    for (const JsonField *field = fields; entry && field->name; field++)
        if (field->type == json_type_string)
            G_STRUCT_MEMBER(char *, &copy, field->offset) =
                g_strdup(G_STRUCT_MEMBER(char *, entry, field->offset));
    return copy;
}

bool journal_has_stamp(Journal *journal, const char *path, const char *stamp)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);
    const JournalEntry *entry = g_tree_lookup(journal->entries, path);
    return entry && g_strcmp0(entry->stamp, stamp) == 0;
}

GPtrArray *journal_find(Journal *journal, const char *path, bool (*test)(const JournalEntry *entry))
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    const JournalEntry *own = *path ? g_tree_lookup(journal->entries, path) : NULL;
    if (own && (!test || test(own)))
        g_ptr_array_add(paths, g_strdup(path));
    g_autofree char *start = g_strconcat(path, *path ? "/" : "", NULL);
    for (GTreeNode *node = g_tree_lower_bound(journal->entries, start);
         node && g_str_has_prefix(g_tree_node_key(node), start); node = g_tree_node_next(node))
        if (!test || test(g_tree_node_value(node)))
            g_ptr_array_add(paths, g_strdup(g_tree_node_key(node)));
    return paths;
}

GPtrArray *journal_children(Journal *journal, const char *folder)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *start = g_strconcat(folder, *folder ? "/" : "", NULL);
    GTreeNode *node = g_tree_lower_bound(journal->entries, start);
    while (node && g_str_has_prefix(g_tree_node_key(node), start)) {
        const char *rest = (const char *)g_tree_node_key(node) + strlen(start);
        g_autofree char *name = g_strndup(rest, strcspn(rest, "/"));
        g_autofree char *own = g_strconcat(start, name, NULL);
        /* "0" is the character after the slash. */
        g_autofree char *past = g_strconcat(own, "0", NULL);
        bool is_below = strchr(rest, '/') != NULL;
        node = is_below ? g_tree_lower_bound(journal->entries, past) : g_tree_node_next(node);
        if (!is_below || !g_tree_lookup(journal->entries, own))
            g_ptr_array_add(names, g_steal_pointer(&name));
    }
    return names;
}

JournalEntry *journal_edit(Journal *journal, const char *path)
{
    g_mutex_lock(&journal->lock);
    JournalEntry *entry = g_tree_lookup(journal->entries, path);
    if (!entry)
        g_tree_insert(journal->entries, g_strdup(path), entry = g_new0(JournalEntry, 1));
    journal->edited = g_strdup(path);
    journal->before = print_entry(path, entry);
    return entry;
}

static bool append(Journal *journal, const char *line, GError **error)
{
    bool is_bloated = journal->lines > 2 * (size_t)g_tree_nnodes(journal->entries) + SLACK_LINES;
    if (journal->is_torn)
        return rewrite(journal, error);
    if (is_bloated && rewrite(journal, NULL))
        return true;
    ssize_t len = (ssize_t)strlen(line);
    if ((journal->reserved -= len) < RESERVE / 2 &&
        fallocate(journal->fd, FALLOC_FL_KEEP_SIZE, lseek(journal->fd, 0, SEEK_END), RESERVE) == 0)
        journal->reserved = RESERVE;
    errno = ENOSPC; /* For a short write. */
    journal->is_torn = write(journal->fd, line, (size_t)len) != len;
    journal->lines++;
    return !journal->is_torn || fail_disk(journal, error);
}

bool journal_commit(Journal *journal, GError **error)
{
    g_autofree char *path = journal->edited, *before = journal->before;
    g_autofree char *line = print_entry(path, g_tree_lookup(journal->entries, path));
    if (!strchr(line, ','))
        g_tree_remove(journal->entries, path);
    bool ok = (g_str_equal(line, before) && !journal->is_torn) || append(journal, line, error);
    g_mutex_unlock(&journal->lock);
    return ok;
}

void journal_forget(Journal *journal, const char *path)
{
    journal_entry_clear(journal_edit(journal, path));
    journal_commit(journal, NULL);
}

/* The lock is not held meanwhile, as this can take long beside a large save. */
bool journal_flush(Journal *journal, GError **error)
{
    int fd = open(journal->file, O_WRONLY | O_CLOEXEC);
    bool ok = (fd >= 0 && fdatasync(fd) == 0) || fail_disk(journal, error);
    if (fd >= 0)
        close(fd);
    return ok;
}
