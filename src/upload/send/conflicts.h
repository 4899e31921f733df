/* How a checkpoint folder's files stand to what the store already has under its name. */
#pragma once

#include "upload/context.h"

/*
 * They are an addition if the store has a complete checkpoint of that name, and none of them is in
 * it, is a part, or is named like one of its files but for a number, as another rank's would be.
 */
bool overlap_is_addition(const UploadContext *context, const UploadUnit *held, bool *is_addition,
                         GError **error);

/*
 * Fails with INCOMPLETE if they stand for only some of the state of an earlier save, so that other
 * nodes would see a mix of the two, or a part of it. `replaces` says that state files are to be
 * replaced one by one; a save that is stored in the other --upload-format is always looked for.
 */
bool overlap_check_whole(const UploadContext *context, const UploadUnit *held, bool replaces,
                         GError **error);
