/* Preloaded into the daemon, it makes all its writes share a disk of SLOW_DISK_RATE bytes a second.
 */
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define BILLION 1000000000LL

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long long busy_until;

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    const char *rate = getenv("SLOW_DISK_RATE");
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    long long now = time.tv_sec * BILLION + time.tv_nsec;
    pthread_mutex_lock(&lock);
    busy_until = busy_until > now ? busy_until : now;
    busy_until += rate ? (long long)n * BILLION / strtoll(rate, NULL, 10) : 0;
    time = (struct timespec){busy_until / BILLION, busy_until % BILLION};
    pthread_mutex_unlock(&lock);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
    return syscall(SYS_pwrite64, fd, buf, n, offset);
}
