#include "cache/stall_tracker.h"

/* What is asked for this soon after a failure is part of the same wait. */
#define REPEAT G_TIME_SPAN_SECOND
#define LONG_SILENCE (2 * G_TIME_SPAN_SECOND)

typedef struct {
    CacheKey key;
    gint64 since, refused;
} RecentFailure;

void stall_tracker_init(StallTracker *stalls)
{
    *stalls = (StallTracker){
        .failures = g_hash_table_new_full(cache_key_hash, cache_key_equal, g_free, NULL)};
}

void stall_tracker_clear(StallTracker *stalls)
{
    g_hash_table_unref(stalls->failures);
}

void stall_tracker_note_start(StallTracker *stalls, gint64 now)
{
    if (!stalls->failed || now - stalls->failed > REPEAT)
        stalls->since = now;
    stalls->busy = true;
}

void stall_tracker_note_rest(StallTracker *stalls)
{
    stalls->busy = false;
}

bool stall_tracker_is_stalled(const StallTracker *stalls, gint64 now)
{
    return stalls->busy && now - stalls->since > LONG_SILENCE;
}

void stall_tracker_note_progress(StallTracker *stalls, const Segment *segment, gint64 now)
{
    stalls->since = now;
    stalls->failed = 0;
    g_hash_table_remove(stalls->failures, &segment->key);
}

void stall_tracker_note_failure(StallTracker *stalls, gint64 now)
{
    stalls->failed = now;
}

static gboolean is_past(void *failure, G_GNUC_UNUSED void *value, void *now)
{
    return *(gint64 *)now - ((RecentFailure *)failure)->refused > REPEAT;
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
    gint64 since = stalls->since;
    return failure ? failure->since : MAX(asked, since);
}
