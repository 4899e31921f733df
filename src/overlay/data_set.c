#include "overlay/data_set.h"

#include "archive/archive.h"
#include "archive/tar_peek.h"
#include "base/memo.h"
#include "base/path.h"
#include "run/names/series.h"

#define MAX_SERIES 2

static bool is_sample(const char *name)
{
    static Pattern media = {
        .source =
            "\\.(?:jpe?g|png|webp|gif|bmp|tiff?|wav|flac|mp3|ogg|opus|m4a|mp4|webm|mkv|cls)$"};
    static Pattern numbered = {.source = "^[^.]*\\d[^.]*\\.(?:.*\\.)?(?:txt|jsonl?|npy|xml|csv)$|"
                                         "^(?:(?:sample|img|image|item)[-_]?)?\\d+\\.[a-z]"};
    return pattern_matches(&media, name) || pattern_matches(&numbered, name);
}

typedef struct {
    Blob *file;
    Cache *cache;
} Peek;

static bool check_samples(void *data, GError **error)
{
    const Peek *peek = data;
    g_auto(GStrv) names = tar_peek(peek->file, peek->cache, error);
    if (!names)
        return false;
    guint count = 0;
    while (names[count] && is_sample(path_base_name(names[count])))
        count++;
    return (count > 1 && !names[count]) || fail(error, CKPT_ERROR_ABSENT, "holds no samples");
}

static bool holds_samples(const Overlay *overlay, const Entry *entry, bool *holds, GError **error)
{
    *holds = false;
    if (entry->kind != ENTRY_DIR || entry->link)
        return true;
    g_autoptr(Copies) child = overlay_child(overlay, entry);
    const char *name = child->copies->len ? path_base_name(copies_at(child, 0)->dir->name) : "";
    if (archive_stem_length(name) != strlen(entry->name))
        return true;
    g_autoptr(GError) failure = NULL;
    FileCopy copy;
    g_autoptr(Blob) file = overlay_find_file(overlay, name, &copy, &failure)
                               ? dir_open_blob(copy.dir, copy.entry, &failure)
                               : NULL;
    g_autofree char *key = file ? g_strconcat("samples ", file->id, NULL) : NULL;
    *holds = file && memo_check(check_samples, key, &(Peek){file, child->options->cache}, &failure);
    return error_is(failure, CKPT_ERROR_STALE) || error_ignore_permanent(error, &failure);
}

bool data_set_is(const Overlay *overlay, const Listing *listing, bool *is_data, GError **error)
{
    const GRegex *pattern = overlay->folder->options->pattern;
    *is_data = false;
    if (pattern)
        return true;
    Candidates *candidates = candidates_get(listing, NULL, (PartNumber){0}, error);
    if (!candidates)
        return false;
    const GPtrArray *all = candidates->series;
    bool ok = true;
    *is_data = all->len > 0;
    for (guint i = 0; i < candidates->unnumbered->len; i++)
        *is_data &= ((const Candidate *)candidates->unnumbered->pdata[i])->is_unsure;
    for (guint i = 0; ok && *is_data && i < MIN(all->len, MAX_SERIES); i++) {
        const GPtrArray *members = ((const Series *)all->pdata[i])->candidates;
        const Candidate *ends[] = {members->pdata[0], members->pdata[members->len - 1]};
        /* Archives with names that are not those of steps are never looked into. */
        if (((const Series *)all->pdata[i])->tier == TIER_UNSURE) {
            *is_data = i > 0 && listing->entries[ends[0]->index].kind == ENTRY_DIR;
            continue;
        }
        *is_data = !ends[0]->name.always_checkpoint;
        for (size_t j = 0; ok && *is_data && j < G_N_ELEMENTS(ends); j++)
            ok = holds_samples(overlay, &listing->entries[ends[j]->index], is_data, error);
    }
    candidates_unref(candidates);
    return ok;
}
