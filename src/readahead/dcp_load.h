/*
 * Follows torch's dcp.load through one file. It takes a rank's files one at a time, seeks to each
 * item that it wants, and wants either the optimizer's state or none of it. The kernel reads on
 * into other items, so only a seek to an item's start or end tells what is being loaded.
 * This is only the bookkeeping, and needs the caller's lock.
 */
#pragma once

#include "readahead/load_tracker.h"
#include "readahead/plan.h"

typedef struct DcpLoad DcpLoad;

/* Takes the array that load_tracker_rank_files() gave. Borrows the load. */
DcpLoad *dcp_load_new(GArray *files, Load *load);
void dcp_load_free(DcpLoad *dcp); /* Accepts NULL. */

/*
 * Call for each read. Appends requests, as plan_extend() does. False if the reader does not behave
 * like that loader.
 */
bool dcp_load_plan(DcpLoad *dcp, Range read, uint64_t limit, GArray *requests);
