/* Writing to HDFS. */
#pragma once

#include "store/upload_target.h"

/* NULL if `top` is not on HDFS. */
Target *webhdfs_target_new(Dir *top);
