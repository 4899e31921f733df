#pragma once

#include <stdint.h>

/* The bytes that this process may use: the machine's memory, or its cgroup's limit if less. */
uint64_t memory_limit(void);
