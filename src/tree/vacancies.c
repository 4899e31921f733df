#include "tree/vacancies.h"

#include "base/path.h"

#define DURATION G_TIME_SPAN_MINUTE

struct Vacancies {
    GMutex lock;      /* Guards the table. */
    GHashTable *ends; /* Path -> the monotonic time at which it ends. */
};

Vacancies *vacancies_new(void)
{
    Vacancies *vacancies = g_new(Vacancies, 1);
    g_mutex_init(&vacancies->lock);
    vacancies->ends = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return vacancies;
}

void vacancies_free(Vacancies *vacancies)
{
    g_hash_table_unref(vacancies->ends);
    g_mutex_clear(&vacancies->lock);
    g_free(vacancies);
}

static gboolean has_ended(G_GNUC_UNUSED void *path, void *end, G_GNUC_UNUSED void *unused)
{
    return !end || *(gint64 *)end < g_get_monotonic_time();
}

void vacancies_add(Vacancies *vacancies, const char *path)
{
    gint64 end = g_get_monotonic_time() + DURATION;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&vacancies->lock);
    g_hash_table_foreach_remove(vacancies->ends, has_ended, NULL);
    g_hash_table_insert(vacancies->ends, g_strdup(path), g_memdup2(&end, sizeof end));
}

bool vacancies_have(Vacancies *vacancies, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&vacancies->lock);
    return !has_ended(NULL, g_hash_table_lookup(vacancies->ends, path), NULL);
}

bool vacancies_take(Vacancies *vacancies, const char *path)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&vacancies->lock);
    return !has_ended(NULL, g_hash_table_lookup(vacancies->ends, path), NULL) &&
           g_hash_table_remove(vacancies->ends, path);
}

static gboolean is_in(void *path, G_GNUC_UNUSED void *end, void *folder)
{
    g_autofree char *parent = path_parent(path);
    return !folder || g_str_equal(parent, folder);
}

void vacancies_end(Vacancies *vacancies, const char *folder)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&vacancies->lock);
    g_hash_table_foreach_remove(vacancies->ends, is_in, (void *)folder);
}
