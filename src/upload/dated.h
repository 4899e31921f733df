/* The upload's source, showing for what this node uploaded the time that the local copy had. */
#pragma once

#include "base/dir.h"
#include "upload/local/journal.h"

/* A DirWrapper, whose data is the Journal. Takes `top`. */
Dir *dated_new(Dir *top, void *journal);
