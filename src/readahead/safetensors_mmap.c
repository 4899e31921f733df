#include "readahead/safetensors_mmap.h"

#include "base/request.h"
#include "format/state.h"
#include "pickle/graph.h"

#define KERNEL_PAGE ((uint64_t)4096)
/* It is a first pass from this window on, while few of the bytes read lie outside the windows. */
#define PROOF 2
#define MOST_STRAY 8
/* When more than this is read a second time, the kernel has not kept the windows after all. */
#define MOST_AGAIN ((uint64_t)32 << 20)
/* How many windows to ask for ahead, for each that has been touched. */
#define GAIN 8

struct SafetensorsMmap {
    GArray *windows; /* Ranges, ascending. */
    guint passed;    /* One more than the furthest that has been touched. */
    guint asked;     /* Those before this one have been asked for. */
    unsigned touched;
    uint64_t inside, stray, again; /* Bytes read. */
};

static uint64_t end_of(Range range)
{
    return range.offset + range.len;
}

static Range window_at(const SafetensorsMmap *touches, guint index)
{
    return g_array_index(touches->windows, Range, index);
}

SafetensorsMmap *safetensors_mmap_new(const GArray *starts, uint64_t fault)
{
    SafetensorsMmap *touches = g_new0(SafetensorsMmap, 1);
    GArray *windows = touches->windows = g_array_new(false, false, sizeof(Range));
    /* The header is read first, through a mapping without torch's advice. */
    Range last = {0, fault / 2};
    g_array_append_val(windows, last);
    for (guint i = 0; i < starts->len; i++) {
        uint64_t page = g_array_index(starts, uint64_t, i) / KERNEL_PAGE * KERNEL_PAGE;
        if (page < end_of(last))
            continue;
        last.offset = MAX(end_of(last), page - fault / 2);
        last.len = page + fault / 2 - last.offset;
        g_array_append_val(windows, last);
    }
    return touches;
}

void safetensors_mmap_free(SafetensorsMmap *touches)
{
    if (touches)
        g_array_unref(touches->windows);
    g_free(touches);
}

GArray *safetensors_mmap_read_starts(Blob *file, GError **error)
{
    g_auto(SavedContext) outer = context_make_nonblocking();
    g_autoptr(State) state = state_open_file(file, error);
    if (!state)
        return NULL;
    GArray *starts = g_array_new(false, false, sizeof(uint64_t));
    const Value *root = state_root(state);
    for (size_t i = 0; i < value_count(root); i++) {
        const Tensor *tensor = value_tensor(value_item(root, i));
        if (tensor && !tensor_unsupported_reason(tensor))
            g_array_append_val(starts, tensor->start);
    }
    return starts;
}

/* The first window that ends after `offset`, or their number. */
static guint find(const SafetensorsMmap *touches, uint64_t offset)
{
    guint low = 0, high = touches->windows->len;
    while (low < high) {
        guint middle = low + (high - low) / 2;
        if (end_of(window_at(touches, middle)) > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool safetensors_mmap_note(SafetensorsMmap *touches, Range read)
{
    guint index = find(touches, read.offset);
    Range window = index < touches->windows->len ? window_at(touches, index) : (Range){0};
    if (read.offset < window.offset || end_of(read) > end_of(window)) {
        touches->stray += read.len;
        return false;
    }
    if (index + PROOF < touches->passed) {
        touches->again += read.len;
        if (touches->again > MIN(touches->inside / MOST_STRAY, MOST_AGAIN))
            *touches = (SafetensorsMmap){.windows = touches->windows};
        return false;
    }
    touches->inside += read.len;
    if (touches->stray > touches->inside / MOST_STRAY)
        return false;
    if (index >= touches->passed) {
        touches->passed = index + 1;
        touches->touched++;
    }
    return touches->touched > PROOF;
}

bool safetensors_mmap_has_strayed(const SafetensorsMmap *touches)
{
    return touches->stray > 0;
}

void safetensors_mmap_plan(SafetensorsMmap *touches, uint64_t limit, GArray *ranges)
{
    guint first = touches->passed - 1;
    guint end = MIN(touches->windows->len, first + touches->touched * GAIN);
    uint64_t ahead = 0;
    for (guint i = first; i < end; i++) {
        Range window = window_at(touches, i);
        ahead += window.len;
        if (ahead > limit && i > first + 1)
            return;
        if (i >= touches->asked) {
            g_array_append_val(ranges, window);
            touches->asked = i + 1;
        }
    }
}

/* How many windows the kernel has. */
static guint kept(const SafetensorsMmap *touches)
{
    return touches->touched > PROOF ? touches->passed : 0;
}

void safetensors_mmap_subtract(const SafetensorsMmap *touches, Range range, GArray *ranges)
{
    uint64_t at = range.offset, end = end_of(range);
    for (guint i = find(touches, at); at < end; i++) {
        Range window = i < kept(touches) ? window_at(touches, i) : (Range){end, 0};
        if (at < window.offset) {
            Range gap = {at, MIN(window.offset, end) - at};
            g_array_append_val(ranges, gap);
        }
        at = end_of(window);
    }
}

uint64_t safetensors_mmap_skip(const SafetensorsMmap *touches, uint64_t offset)
{
    for (guint i = find(touches, offset);
         i < kept(touches) && window_at(touches, i).offset <= offset; i++)
        offset = end_of(window_at(touches, i));
    return offset;
}
