/* What other users of a shared mount are told: only what they could read through it. */
#pragma once

#include "control/dispatch.h"

/*
 * After the caller's path has been followed, with `*failure` set if that failed. It sets the error
 * if the path's content is not theirs to know, or takes out of it what is not.
 */
void privacy_check_path(const Call *call, const ResolvedPath *resolved, GError **failure);

/* Each removes from a handler's result what the caller may not know. */
void privacy_filter_path(const Call *call, json_object *result);
void privacy_filter_status(const Call *call, json_object *result);
