/* The process that is writing, as /proc tells of it. Times are nanoseconds since 1970. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int64_t pid, started;
} JobProcess;

typedef struct {
    int64_t since; /* When the writer began; for a tool such as cp, the script that ran it. */
    int64_t pid, started; /* The program that it is, or has just been forked by, and /proc's time
                             for that. */
    JobProcess own;       /* The writer itself. */
} Job;

/* `thread` is any thread of the writer. Zeroed if it cannot be seen, as from another namespace. */
Job job_of(int64_t thread);
bool job_has_ended(int64_t pid, int64_t started);
int64_t job_boot_time(void);
