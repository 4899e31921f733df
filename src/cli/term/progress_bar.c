#include "cli/term/progress_bar.h"

#include "base/text.h"
#include "cli/term/output.h"

#define REDRAW (100 * G_TIME_SPAN_MILLISECOND)
#define SAMPLES 50 /* The rate is that of the last five seconds. */
#define BAR_WIDTH 20

typedef struct {
    gint64 time;
    uint64_t done;
} Sample;

struct ProgressBar {
    char *label;
    bool shown;
    Sample samples[SAMPLES];
    size_t count;
};

ProgressBar *progress_bar_new(const char *label)
{
    ProgressBar *progress = g_new0(ProgressBar, 1);
    progress->label = text_printable(label);
    progress->shown = output_is_terminal(stderr);
    return progress;
}

static void append_figures(GString *line, Sample first, Sample last, uint64_t total)
{
    double share = (double)MIN(last.done, total) / (double)total;
    g_string_append_printf(line, "%3d%% [", (int)(share * 100));
    for (int i = 0; i < BAR_WIDTH; i++)
        g_string_append_c(line, i < (int)(share * BAR_WIDTH) ? '#' : '-');
    g_autofree char *done = output_size(last.done), *whole = output_size(total);
    g_string_append_printf(line, "] %s of %s", done, whole);
    if (last.done <= first.done || last.done > total)
        return;
    double rate =
        (double)(last.done - first.done) * G_TIME_SPAN_SECOND / (double)(last.time - first.time);
    g_autofree char *speed = output_size((uint64_t)rate);
    g_autofree char *left = output_duration((double)(total - last.done) / rate + 0.5);
    g_string_append_printf(line, ", %s/s, %s left", speed, left);
}

void progress_bar_update(ProgressBar *progress, uint64_t done, uint64_t total)
{
    Sample now = {g_get_monotonic_time(), done};
    size_t count = progress->count;
    if (!progress->shown || total == 0 ||
        (count > 0 && now.time - progress->samples[(count - 1) % SAMPLES].time < REDRAW))
        return;
    progress->samples[progress->count++ % SAMPLES] = now;
    g_autoptr(GString) line = g_string_new(NULL);
    append_figures(line, progress->samples[count < SAMPLES ? 0 : (count + 1) % SAMPLES], now,
                   total);
    g_string_append_printf(line, "  %s", progress->label);
    /* Wrapping is off meanwhile, since a line that wrapped could not be drawn over. */
    fprintf(stderr, "\r\033[?7l%s\033[K\033[?7h", line->str);
}

void progress_bar_free(ProgressBar *progress)
{
    if (progress->count > 0)
        fputs("\r\033[K", stderr);
    g_free(progress->label);
    g_free(progress);
}
