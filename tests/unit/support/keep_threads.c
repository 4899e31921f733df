/*
 * LeakSanitizer takes GLib's block for a thread for leaked if it looks while that thread is ending.
 * So in the tests and the fuzz targets, a pool's threads never end.
 */
#include <glib.h>

__attribute__((constructor)) static void keep_threads(void)
{
    g_thread_pool_set_max_unused_threads(-1);
    g_thread_pool_set_max_idle_time(0);
}
