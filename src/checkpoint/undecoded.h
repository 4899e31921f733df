/*
 * A large compressed archive as a checkpoint. Only decoding all of it can check it, so until then
 * it stands as one opaque file, which counts as complete once it has stopped growing.
 */
#pragma once

#include "checkpoint/checkpoint.h"

/* As checkpoint_of_folder(), but such an archive is not decoded. */
Checkpoint *checkpoint_open_undecoded(Dir *dir, const Entry *entry, const Name *name,
                                      const RunOptions *options, GError **error);

bool checkpoint_is_undecoded(const Checkpoint *checkpoint);
