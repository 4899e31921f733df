#include "saves/record_names.h"

#include "base/text.h"

#include <inttypes.h>

#define LONGEST_KEY 128
#define RECORD_SUFFIX ".json"
#define SUMMARY_SUFFIX ".summary"
#define SUMMARY_FIELDS 10

char *record_key(const char *name)
{
    return strlen(name) > LONGEST_KEY ? text_digest(name, strlen(name)) : g_strdup(name);
}

char *record_object_name(const char *key, const char *node)
{
    return g_strconcat(key, ".", node, RECORD_SUFFIX, NULL);
}

bool record_is_summary(const Entry *entry)
{
    return g_str_has_suffix(entry->name, SUMMARY_SUFFIX);
}

/* The dot that ends the key, or NULL. */
static const char *key_end(const Entry *entry)
{
    if (entry->kind != ENTRY_FILE ||
        !(record_is_summary(entry) || g_str_has_suffix(entry->name, RECORD_SUFFIX)))
        return NULL;
    return memrchr(entry->name, '.', (size_t)(strrchr(entry->name, '.') - entry->name));
}

char *record_key_of(const Entry *entry)
{
    const char *end = key_end(entry);
    return end ? g_strndup(entry->name, (size_t)(end - entry->name)) : NULL;
}

GPtrArray *record_entries(const Listing *listing, const char *key)
{
    GPtrArray *entries = g_ptr_array_new();
    g_autofree char *start = g_strconcat(key, ".", NULL);
    for (size_t i = listing_lower_bound(listing, start);
         i < listing->count && g_str_has_prefix(listing->entries[i].name, start); i++) {
        const Entry *entry = &listing->entries[i];
        if (key_end(entry) == entry->name + strlen(key))
            g_ptr_array_add(entries, (void *)entry);
    }
    return entries;
}

uint64_t record_digest_text(const char *text)
{
    g_autofree char *digest = text_digest(text, strlen(text));
    digest[15] = '\0';
    return g_ascii_strtoull(digest, NULL, 16);
}

uint64_t record_digest(const GPtrArray *entries)
{
    g_autoptr(GString) all = g_string_new(NULL);
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        if (!record_is_summary(entry))
            g_string_append_printf(all, "%s/%s/", entry->name, entry->version);
    }
    return record_digest_text(all->str);
}

char *summary_file_name(const char *key, const GPtrArray *entries, const Summary *summary)
{
    const SavedFile *file = &summary->attributes;
    /* An owner is counted from 1, so that 0 can say that there is none. */
    return g_strdup_printf("%s.%" PRIx64 "_%x_%.8s_%" PRIx64 "_%" PRIx64 "_%" PRIx64 "_%" PRIx64
                           "_%" PRIx64 "_%" PRIx64 "_%" PRIx64 SUMMARY_SUFFIX,
                           key, record_digest(entries), summary->state, summary->node,
                           (uint64_t)summary->time, (uint64_t)summary->revision, summary->version,
                           (uint64_t)file->mtime, (uint64_t)file->mode,
                           (uint64_t)(file->has_owner ? file->uid + 1 : 0), (uint64_t)file->gid);
}

bool summary_find(const GPtrArray *entries, Summary *summary)
{
    uint64_t digest = record_digest(entries), numbers[SUMMARY_FIELDS];
    for (guint i = 0; i < entries->len; i++) {
        const Entry *entry = entries->pdata[i];
        g_auto(GStrv) fields = g_strsplit(key_end(entry) + 1, "_", -1);
        if (!record_is_summary(entry) || g_strv_length(fields) != SUMMARY_FIELDS)
            continue;
        for (size_t j = 0; j < SUMMARY_FIELDS; j++)
            numbers[j] = g_ascii_strtoull(fields[j], NULL, 16);
        if (numbers[0] != digest || numbers[1] > SAVE_PRUNED)
            continue;
        *summary = (Summary){.state = (SaveState)numbers[1],
                             .time = (int64_t)numbers[3],
                             .revision = (int64_t)numbers[4],
                             .version = numbers[5],
                             .attributes = {.mtime = (int64_t)numbers[6],
                                            .mode = (int64_t)numbers[7],
                                            .has_owner = numbers[8] != 0,
                                            .uid = (int64_t)(numbers[8] - 1),
                                            .gid = (int64_t)numbers[9]}};
        g_strlcpy(summary->node, fields[2], sizeof summary->node);
        return true;
    }
    return false;
}
