#include "cache/stall_tracker.h"

typedef struct {
    CacheKey key;
    gint64 since, refused;
} RecentFailure;

void stall_tracker_init(StallTracker *stalls, Service *transfers)
{
    stalls->transfers = transfers;
    stalls->failures = g_hash_table_new_full(cache_key_hash, cache_key_equal, g_free, NULL);
}

void stall_tracker_clear(StallTracker *stalls)
{
    g_hash_table_unref(stalls->failures);
}

void stall_tracker_note_progress(StallTracker *stalls, const Segment *segment, gint64 now)
{
    service_note_progress(stalls->transfers, now);
    g_hash_table_remove(stalls->failures, &segment->key);
}

static gboolean is_past(void *failure, G_GNUC_UNUSED void *value, void *now)
{
    return *(gint64 *)now - ((RecentFailure *)failure)->refused > SAME_WAIT;
}

void stall_tracker_note_read_error(StallTracker *stalls, const Segment *segment, gint64 since,
                                   gint64 now)
{
    g_hash_table_foreach_remove(stalls->failures, is_past, &now);
    RecentFailure failure = {segment->key, since, now};
    g_hash_table_add(stalls->failures, g_memdup2(&failure, sizeof failure));
}

static const RecentFailure *find(const StallTracker *stalls, const Segment *segment, gint64 now)
{
    RecentFailure *failure = g_hash_table_lookup(stalls->failures, &segment->key);
    return failure && !is_past(failure, NULL, &now) ? failure : NULL;
}

bool stall_tracker_has_just_failed(const StallTracker *stalls, const Segment *segment, gint64 now)
{
    return find(stalls, segment, now) != NULL;
}

gint64 stall_tracker_count_from(const StallTracker *stalls, const Segment *segment, gint64 asked,
                                gint64 now)
{
    const RecentFailure *failure = find(stalls, segment, now);
    gint64 since = stalls->transfers->since;
    return failure ? failure->since : MAX(asked, since);
}
