/* Writing to S3. */
#pragma once

#include "store/upload_target.h"

Target *s3_target_new(Dir *top);

/* The size of the parts for a file; one that is no larger goes in a single request. */
uint64_t s3_part_size(uint64_t file_size);
