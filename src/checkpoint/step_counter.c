#include "checkpoint/step_counter.h"

#include <math.h>

static bool read_counter(const Checkpoint *checkpoint, const CounterKey *key, double *count,
                         GError **error)
{
    if (!checkpoint_number(checkpoint, value_at, key->path, count, error))
        return false;
    /* Ultralytics sets it so once training has ended. */
    if (key->unit == UNIT_EPOCH && *count == -1)
        *count = INFINITY;
    return true;
}

/* *other_count is NaN unless both have the counter. */
static bool read_pair(const Checkpoint *one, const Checkpoint *other, const CounterKey *key,
                      double *count, double *other_count, GError **error)
{
    *other_count = NAN;
    return read_counter(one, key, count, error) &&
           (isnan(*count) || read_counter(other, key, other_count, error));
}

bool step_counter_is_ahead(const Checkpoint *one, const Checkpoint *other, bool *ahead,
                           GError **error)
{
    double count = NAN, other_count = NAN;
    for (const CounterKey *key = counter_keys; key->path && isnan(other_count); key++)
        if (!read_pair(one, other, key, &count, &other_count, error))
            return false;
    *ahead = isnan(other_count) ? one->mtime > other->mtime : count > other_count;
    return true;
}

/*
 * The counter that counts is the one that `top`'s name agrees with, give or take the one by which
 * trainers differ in counting from 0. Any other can only tell which of the two is ahead.
 */
bool step_counter_as_step(const Checkpoint *last, const Checkpoint *top, Unit unit, double *step,
                          GError **error)
{
    *step = NAN;
    double closest = 2;
    for (const CounterKey *key = counter_keys; key->path && closest > 0; key++) {
        if (unit != UNIT_UNKNOWN && key->unit != unit)
            continue;
        double count, top_count;
        if (!read_pair(last, top, key, &count, &top_count, error))
            return false;
        double offset = (double)top->step - top_count;
        if (fabs(offset) < closest) {
            closest = fabs(offset);
            *step = count + offset;
        } else if (isnan(*step)) {
            *step = isnan(top_count) ? count : (double)top->step + (count > top_count);
        }
    }
    if (isnan(*step))
        *step = (double)last->step;
    return true;
}
