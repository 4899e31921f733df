#include "upload/local/bursts.h"

#include "base/time.h"
#include "saves/record_names.h"

#define SHORTEST_PAUSE (5 * NANO)
#define PAUSE_PER_BURST 4

bool bursts_note(Bursts *bursts, const char *path, int64_t time, int64_t before)
{
    int64_t pause = time - bursts->last_write;
    bool is_pause = pause > MAX(SHORTEST_PAUSE, bursts->longest_pause / 2);
    if (!bursts->began || is_pause) {
        /* The wait for the first save includes the job's start, which may be longer than any. */
        *bursts = (Bursts){.began = time,
                           .pause_before = pause,
                           .longest_pause = bursts->began ? MAX(pause, bursts->longest_pause) : 0,
                           .order_before = bursts->order};
    }
    bursts->last_write = time;
    bursts->order = bursts->order * 31 + record_digest_text(path);
    bursts->repeats += before >= bursts->began;
    bursts->files += before < bursts->began;
    /* Whole saves that follow each other closely repeat every file, not only some. */
    return bursts->order == bursts->order_before && bursts->repeats > 0 &&
           bursts->repeats < bursts->files &&
           (time - bursts->began) * PAUSE_PER_BURST < bursts->pause_before;
}
