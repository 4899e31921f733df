/* The local source, in which a folder with the state files of two saves is incomplete. */
#pragma once

#include "base/dir.h"

/* A DirWrapper, whose data is the UploadContext. */
Dir *checked_dir_new(Dir *top, void *context);
