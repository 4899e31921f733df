/* A source as a writable mount shows it: without what is hidden, and with what was written flagged.
 */
#pragma once

#include "base/dir.h"
#include "overlay/open_files.h"
#include "overlay/whiteouts.h"

/* Takes `top`. `open_files` is given for the source that is written to, and NULL for any other. */
Dir *whiteout_filter_new(Dir *top, PathFlags *marks, OpenFiles *open_files);

/* Takes `archive`, which is shown as the folder `name` of `parent`, and filters it if that is. */
Dir *whiteout_filter_archive(Dir *parent, const char *name, Dir *archive);
