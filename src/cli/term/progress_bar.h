/* A progress bar on standard error, with the rate and the time left. Only a terminal gets it. */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct ProgressBar ProgressBar;

ProgressBar *progress_bar_new(const char *label);
/* In bytes. Call as often as is handy, from one thread at a time. */
void progress_bar_update(ProgressBar *progress, uint64_t done, uint64_t total);
/* Wipes the bar: do that before printing anything else. */
void progress_bar_free(ProgressBar *progress);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ProgressBar, progress_bar_free)
