#include "readahead/streams.h"

#include "cache/cache.h"

/* The kernel's own readahead arrives out of order, and a mapping is read around each fault. */
#define SLACK (2 * MOST_FAULT)
/* Reading a header proves nothing. */
#define THRESHOLD ((uint64_t)256 << 10)
/* How far to run ahead of a reader, for each byte that it has read so far. */
#define GAIN 8

Stream *streams_follow(Streams *streams, Range read)
{
    Stream *stream = NULL, *oldest = streams->each;
    for (Stream *each = streams->each; each < streams->each + G_N_ELEMENTS(streams->each); each++) {
        if (each->last_use && read.offset + SLACK >= each->position &&
            read.offset <= each->position + MIN(SLACK, each->consumed))
            stream = each;
        if (each->last_use < oldest->last_use)
            oldest = each;
    }
    if (!stream) {
        stream = oldest;
        *stream = (Stream){0};
    }
    stream->consumed += read.len;
    stream->position = MAX(stream->position, read.offset + read.len);
    stream->last_use = ++streams->clock;
    return stream;
}

Range stream_plan(Stream *stream, uint64_t limit)
{
    if (stream->consumed <= THRESHOLD)
        return (Range){0};
    uint64_t window = MIN(stream->consumed * GAIN, MIN(limit, MAX_WINDOW));
    stream->asked_to = MAX(stream->asked_to, stream->position);
    Range range = {stream->asked_to, range_top_up(stream->asked_to - stream->position, window)};
    /* Or each step would end in a short request, and the next would begin with one. */
    if (range.len >= CACHE_SEGMENT)
        range.len -= (range.offset + range.len) % CACHE_SEGMENT;
    stream->asked_to += range.len;
    return range;
}
