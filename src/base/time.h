/* A file's time is a count of nanoseconds since 1970. */
#pragma once

#include <glib.h>
#include <stdint.h>
#include <time.h>

#define NANO INT64_C(1000000000)

static inline int64_t nanoseconds(const struct timespec *time)
{
    return time->tv_sec * NANO + time->tv_nsec;
}

static inline struct timespec time_to_timespec(int64_t time)
{
    int64_t seconds = time / NANO - (time % NANO < 0);
    return (struct timespec){seconds, time - seconds * NANO};
}

/* For a time that a server or an archive states, which may be any number. */
static inline int64_t time_from_seconds(int64_t seconds)
{
    return CLAMP(seconds, 0, G_MAXUINT32) * NANO;
}
