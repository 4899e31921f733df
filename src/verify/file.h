/* Reads one file whole, and checks all that its format lets be checked. */
#pragma once

#include "verify/tracked.h"

/* The subject's address must end in the name that tells the format. */
void verify_file(const Subject *subject, Blob *blob, Tracking tracking);
/* Only reads it, for what a store or an archive may find wrong. False if they do. */
bool verify_bytes(const Subject *subject, Blob *tracked);
