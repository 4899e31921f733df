/*
 * The files that one load has opened in a checkpoint, and where the next load begins. No program
 * says so, but each opens its files in the same order every time, the small ones before the
 * weights:
 *
 *     config.json  config.json  index.json  shard-1  shard-2  shard-1  shard-2 | config.json ...
 *
 * Names are within the checkpoint; "" is a checkpoint that is one file.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Load Load;

Load *load_new(void);
void load_free(Load *load); /* Accepts NULL. */
void load_add(Load *load, const char *name, gint64 now);

bool load_has(const Load *load, const char *name);
bool load_has_tensors(const Load *load);
bool load_began_with(const Load *load, const char *name);
/* Whether it is named like a file of tensors. */
bool load_is_tensor_file(const char *name);

/* Whether opening the file plainly begins the next load. */
bool load_restarts(const Load *load, const char *name);
/* For a program whose loads cannot be told apart so: whether it is the likeliest place. */
bool load_may_restart(const Load *load, const char *name, gint64 now);
