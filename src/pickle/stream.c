#include "pickle/stream.h"

#define WINDOW PICKLE_STREAM_WINDOW
#define FIRST_SPAN ((size_t)8 << 10)
#define READ_AHEAD (16 * WINDOW)

void pickle_stream_clear(PickleStream *stream)
{
    g_clear_pointer(&stream->window, g_free);
}

void pickle_stream_rewind(PickleStream *stream, const uint8_t **at, const uint8_t **end)
{
    if (!stream->window)
        stream->window = g_malloc(MIN(stream->file->size + 1, WINDOW));
    stream->passed = 0;
    stream->span = stream->place ? FIRST_SPAN : WINDOW;
    *at = *end = stream->window;
}

uint64_t pickle_stream_position(const PickleStream *stream, const uint8_t *at)
{
    return stream->passed + (size_t)(at - stream->window);
}

void pickle_stream_skip(PickleStream *stream, const uint8_t **at, const uint8_t **end, uint64_t len)
{
    if (len <= (size_t)(*end - *at)) {
        *at += len;
        return;
    }
    /* Reads grow only while little is skipped, so that many small strings take few of them. */
    if (len > stream->span)
        stream->span = FIRST_SPAN;
    stream->passed = pickle_stream_position(stream, *at) + len;
    *at = *end = stream->window;
}

bool pickle_stream_fill(PickleStream *stream, const uint8_t **at, const uint8_t **end, uint64_t len,
                        GError **error)
{
    size_t held = (size_t)(*end - *at);
    uint64_t position = pickle_stream_position(stream, *at);
    uint64_t left = stream->file->size - position;
    if (len <= held || held == left)
        return true;
    if (len > WINDOW && len <= left)
        return fail(error, CKPT_ERROR_LIMIT,
                    "%s: has a string that is longer than the limit of %zu MiB; save bulk data as "
                    "tensors",
                    stream->file->name, WINDOW >> 20);
    memmove(stream->window, *at, held);
    stream->passed = position;
    *at = stream->window;
    *end = *at + held;
    size_t more = MIN(left, MAX(stream->span, MIN(len, WINDOW))) - held;
    stream->span = MIN(2 * stream->span, WINDOW);
    if (!stream->place)
        blob_prefetch(stream->file, READ_AHEAD, position + held);
    if (!blob_read(stream->file, stream->window + held, more, position + held, error))
        return false;
    *end += more;
    return true;
}
