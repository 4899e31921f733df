#include "upload/local/journal.h"

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <unistd.h>

#define FORMAT_VERSION 1
/* The file is written afresh once it has this many lines that later ones have replaced. */
#define SLACK_LINES 10000

/* Room is kept ahead of the file's end: a full disk must not stop the uploads that would free it.
 */
#define RESERVE (1 << 20)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FILE, fclose)

struct Journal {
    char *file, *sender, *target;
    GMutex lock; /* Guards the fields below. Taken last. */
    GHashTable *records;
    int fd;
    size_t lines;
    bool is_torn; /* The file is not what `records` are, and cannot be added to. */
    uint64_t generation;
};

typedef struct {
    const char *name;
    json_type type;
    size_t offset;
} Field;

static const Field fields[] = {
    {"stamp", json_type_string, offsetof(JournalEntry, stamp)},
    {"ctime", json_type_int, offsetof(JournalEntry, ctime)},
    {"mtime", json_type_int, offsetof(JournalEntry, mtime)},
    {"version", json_type_string, offsetof(JournalEntry, version)},
    {"stored_time", json_type_int, offsetof(JournalEntry, stored_time)},
    {"owned", json_type_boolean, offsetof(JournalEntry, owned)},
    {"sending", json_type_boolean, offsetof(JournalEntry, sending)},
    {"ticket", json_type_string, offsetof(JournalEntry, ticket)},
    {"packed", json_type_boolean, offsetof(JournalEntry, packed)},
    {0},
};

void journal_entry_clear(JournalEntry *record)
{
    g_free(record->stamp);
    g_free(record->version);
    g_free(record->ticket);
    *record = (JournalEntry){0};
}

void journal_set_text(char **field, const char *text)
{
    g_autofree char *old = *field;
    *field = g_strdup(text);
}

static JournalEntry record_copy(const JournalEntry *record)
{
    JournalEntry copy = *record;
    copy.stamp = g_strdup(record->stamp);
    copy.version = g_strdup(record->version);
    copy.ticket = g_strdup(record->ticket);
    return copy;
}

static void record_free(void *record)
{
    journal_entry_clear(record);
    g_free(record);
}

static void remember(Journal *journal, const char *path, const JournalEntry *record)
{
    JournalEntry copy = record_copy(record);
    g_hash_table_insert(journal->records, g_strdup(path), g_memdup2(&copy, sizeof copy));
    journal->generation++;
}

static void append_line(GString *text, json_object *object)
{
    int flags = JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE;
    g_string_append_printf(text, "%s\n", json_object_to_json_string_ext(object, flags));
}

static void append_record(GString *text, const char *path, const JournalEntry *record)
{
    g_autoptr(json_object) object = json_object_new_object();
    g_autofree char *encoded = g_uri_escape_string(path, "/=", FALSE);
    json_set_text(object, "path", encoded);
    for (const Field *field = fields; field->name; field++) {
        const void *value = (const char *)record + field->offset;
        if (field->type == json_type_string && *(char *const *)value)
            json_set_text(object, field->name, *(char *const *)value);
        else if (field->type == json_type_int && *(const int64_t *)value)
            json_object_object_add(object, field->name,
                                   json_object_new_int64(*(const int64_t *)value));
        else if (field->type == json_type_boolean && *(const bool *)value)
            json_object_object_add(object, field->name, json_object_new_boolean(true));
    }
    append_line(text, object);
}

static bool parse_record(Journal *journal, json_object *object, bool keeps_stamp)
{
    const char *encoded = json_text(object, "path");
    g_autofree char *path = encoded ? g_uri_unescape_string(encoded, NULL) : NULL;
    if (!path)
        return false;
    JournalEntry record = {0};
    for (const Field *field = fields; field->name; field++) {
        json_object *member = json_member(object, field->name, field->type);
        void *value = (char *)&record + field->offset;
        if (member && field->type == json_type_string)
            *(const char **)value = json_object_get_string(member);
        else if (member && field->type == json_type_int)
            *(int64_t *)value = json_object_get_int64(member);
        else if (member)
            *(bool *)value = json_object_get_boolean(member);
    }
    record.stamp = keeps_stamp ? record.stamp : NULL;
    remember(journal, path, &record);
    return true;
}

static bool parse_header(Journal *journal, json_object *header, GError **error)
{
    static Pattern plain = {.source = "^[a-z\\d]{1,64}$"};
    double version = 0;
    const char *sender = json_text(header, "sender");
    if (json_number(header, "version", &version) && version > FORMAT_VERSION)
        return fail(error, CKPT_ERROR_USAGE,
                    "%s: is a journal of version %g; mount with the newer ckptfs that wrote it",
                    journal->file, version);
    if (version != FORMAT_VERSION || !sender || !pattern_matches(&plain, sender))
        return fail(error, CKPT_ERROR_USAGE,
                    "%s: is not an upload journal; remove it, and local files are compared with "
                    "the store's",
                    journal->file);
    journal->sender = g_strdup(sender);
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
    for (ssize_t len; (len = getline(&line, &capacity, stream)) > 0;) {
        g_autoptr(json_object) object = json_parse(journal->file, line, (size_t)len, NULL);
        journal->is_torn = line[len - 1] != '\n';
        if (journal->sender) {
            journal->lines++;
            damaged += !parse_record(journal, object, is_same_target) && !journal->is_torn;
            continue;
        }
        if (!parse_header(journal, object, error))
            return false;
        is_same_target = g_strcmp0(json_text(object, "target"), journal->target) == 0;
    }
    journal->is_torn |= damaged || !is_same_target;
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
    return journal->fd >= 0 || fail_disk(journal, error);
}

static bool rewrite(Journal *journal, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(json_object) header = json_object_new_object();
    json_object_object_add(header, "version", json_object_new_int(FORMAT_VERSION));
    json_set_text(header, "sender", journal->sender);
    json_set_text(header, "target", journal->target);
    append_line(text, header);
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, journal->records);
    for (void *path, *record; g_hash_table_iter_next(&iter, &path, &record);)
        append_record(text, path, record);

    g_autoptr(GError) failure = NULL;
    if (!g_file_set_contents_full(journal->file, text->str, (gssize)text->len,
                                  G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                  0600, &failure))
        return fail(error, CKPT_ERROR_IO, "%s; check the disk of --state-dir", failure->message);
    journal->lines = g_hash_table_size(journal->records);
    return reopen(journal, error);
}

Journal *journal_open(const char *file, const char *target, GError **error)
{
    g_autoptr(Journal) journal = g_new0(Journal, 1);
    journal->file = g_strdup(file);
    journal->target = text_digest(target, strlen(target));
    journal->records = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, record_free);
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
    g_hash_table_unref(journal->records);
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

uint64_t journal_generation(Journal *journal)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);
    return journal->generation;
}

JournalEntry journal_get(Journal *journal, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);
    const JournalEntry *record = g_hash_table_lookup(journal->records, path);
    return record ? record_copy(record) : (JournalEntry){0};
}

bool journal_has_stamp(Journal *journal, const char *path, const char *stamp)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);
    const JournalEntry *record = g_hash_table_lookup(journal->records, path);
    return record && g_strcmp0(record->stamp, stamp) == 0;
}

GPtrArray *journal_find(Journal *journal, const char *start,
                        bool (*test)(const JournalEntry *record))
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    GHashTableIter iter;
    g_hash_table_iter_init(&iter, journal->records);
    for (void *path, *record; g_hash_table_iter_next(&iter, &path, &record);)
        if (test(record) && g_str_has_prefix((const char *)path, start))
            g_ptr_array_add(paths, g_strdup(path));
    return paths;
}

bool journal_set(Journal *journal, const char *path, const JournalEntry *record, GError **error)
{
    g_autoptr(GString) line = g_string_new(NULL);
    append_record(line, path, record);
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&journal->lock);
    bool is_bloated = journal->lines > 2 * g_hash_table_size(journal->records) + SLACK_LINES;
    if (is_bloated)
        rewrite(journal, NULL);
    if (journal->is_torn && !rewrite(journal, error))
        return false;
    fallocate(journal->fd, FALLOC_FL_KEEP_SIZE, lseek(journal->fd, 0, SEEK_END), RESERVE);
    errno = ENOSPC; /* For a short write. */
    journal->is_torn = write(journal->fd, line->str, line->len) != (ssize_t)line->len;
    if (journal->is_torn)
        return fail_disk(journal, error);
    journal->lines++;
    remember(journal, path, record);
    return true;
}

/* The lock is not held meanwhile: a sync can take long beside a large save, and listings need it.
 */
bool journal_flush(Journal *journal, GError **error)
{
    int fd = open(journal->file, O_WRONLY | O_CLOEXEC);
    bool ok = (fd >= 0 && fdatasync(fd) == 0) || fail_disk(journal, error);
    if (fd >= 0)
        close(fd);
    return ok;
}
