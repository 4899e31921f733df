#include "cache/stall_tracker.h"

/* What is asked for this soon after a failure is part of the same wait. */
#define REPEAT G_TIME_SPAN_SECOND
#define LONG_SILENCE (2 * G_TIME_SPAN_SECOND)

typedef struct {
    CacheKey key;
    gint64 since, refused;
} RecentFailure;

void silence_init(Silence *silence)
{
    *silence =
        (Silence){.setbacks = g_hash_table_new_full(cache_key_hash, cache_key_equal, g_free, NULL)};
}

void silence_clear(Silence *silence)
{
    g_hash_table_unref(silence->setbacks);
}

void silence_note_start(Silence *silence, gint64 now)
{
    if (!silence->failed || now - silence->failed > REPEAT)
        silence->since = now;
    silence->busy = true;
}

void silence_note_rest(Silence *silence)
{
    silence->busy = false;
}

bool silence_is_long(const Silence *silence, gint64 now)
{
    return silence->busy && now - silence->since > LONG_SILENCE;
}

void silence_note_progress(Silence *silence, const Segment *segment, gint64 now)
{
    silence->since = now;
    silence->failed = 0;
    g_hash_table_remove(silence->setbacks, &segment->key);
}

void silence_note_failure(Silence *silence, gint64 now)
{
    silence->failed = now;
}

static gboolean is_past(void *setback, G_GNUC_UNUSED void *value, void *now)
{
    return *(gint64 *)now - ((RecentFailure *)setback)->refused > REPEAT;
}

void silence_note_refusal(Silence *silence, const Segment *segment, gint64 since, gint64 now)
{
    g_hash_table_foreach_remove(silence->setbacks, is_past, &now);
    RecentFailure setback = {segment->key, since, now};
    g_hash_table_add(silence->setbacks, g_memdup2(&setback, sizeof setback));
}

static const RecentFailure *find(const Silence *silence, const Segment *segment, gint64 now)
{
    RecentFailure *setback = g_hash_table_lookup(silence->setbacks, &segment->key);
    return setback && !is_past(setback, NULL, &now) ? setback : NULL;
}

bool silence_has_just_refused(const Silence *silence, const Segment *segment, gint64 now)
{
    return find(silence, segment, now) != NULL;
}

gint64 silence_count_from(const Silence *silence, const Segment *segment, gint64 asked, gint64 now)
{
    const RecentFailure *setback = find(silence, segment, now);
    gint64 since = silence->since;
    return setback ? setback->since : MAX(asked, since);
}
