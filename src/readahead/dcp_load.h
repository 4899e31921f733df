/*
 * Follows torch's dcp.load through one file. It seeks to each item that it wants, in an order of
 * its own, and wants either the optimizer's state or none of it. The kernel reads on into other
 * items, so only a seek to an item's start or end tells what is being loaded.
 * This is only the bookkeeping, and needs the caller's lock.
 */
#pragma once

#include "readahead/whole_plan.h"

#include <stdbool.h>

typedef struct DcpLoad DcpLoad;

/* Takes the file's DcpRange array. */
DcpLoad *dcp_load_new(GArray *items);
void dcp_load_free(DcpLoad *load); /* Accepts NULL. */

/*
 * Call for each read. If the reader is that loader, appends requests that run up to `limit` bytes
 * ahead of it, and returns true.
 */
bool dcp_load_plan(DcpLoad *load, Range read, uint64_t limit, GArray *requests);

/*
 * How far other readahead may run from `offset`. Once the reader has sought an item, that is only
 * up to the part that it has shown no interest in.
 */
uint64_t dcp_load_reach(const DcpLoad *load, uint64_t offset);

/* True once for each part, when all of it has been asked for: time to go on to the next file. */
bool dcp_load_has_finished(DcpLoad *load, bool is_optimizer);

/* The optimizer's items among these, or the others. */
WholePlan dcp_load_part(const GArray *items, bool is_optimizer);
