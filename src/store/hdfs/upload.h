/* Writing to HDFS. */
#pragma once

#include "store/upload_target.h"

Target *hdfs_target_new(Dir *top);
