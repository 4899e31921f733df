/*
 * Most shared state lies in GLib's containers, whose insides the sanitizer cannot see. So each call
 * counts as a read or a write of the container's first word.
 */
#include "wrap.h"

void note_read(const void *word) __asm__("__tsan_read8");
void note_write(const void *word) __asm__("__tsan_write8");

#define LIST(...) __VA_ARGS__
/* The parameter that is the container must be called c. */
#define NOTED(access, type, name, parameters, arguments)                                           \
    WRAP(type, name, LIST parameters)                                                              \
    {                                                                                              \
        note_##access(c);                                                                          \
        return REAL(name)(LIST arguments);                                                         \
    }

/* clang-format off */
NOTED(read, void *, g_hash_table_lookup, (GHashTable *c, const void *key), (c, key))
NOTED(read, gboolean, g_hash_table_lookup_extended,
      (GHashTable *c, const void *key, void **found, void **value), (c, key, found, value))
NOTED(read, gboolean, g_hash_table_contains, (GHashTable *c, const void *key), (c, key))
NOTED(read, guint, g_hash_table_size, (GHashTable *c), (c))
NOTED(read, void, g_hash_table_iter_init, (GHashTableIter *iter, GHashTable *c), (iter, c))
NOTED(read, void, g_hash_table_foreach, (GHashTable *c, GHFunc visit, void *data), (c, visit, data))
NOTED(write, gboolean, g_hash_table_add, (GHashTable *c, void *key), (c, key))
NOTED(write, gboolean, g_hash_table_insert, (GHashTable *c, void *key, void *to), (c, key, to))
NOTED(write, gboolean, g_hash_table_replace, (GHashTable *c, void *key, void *to), (c, key, to))
NOTED(write, gboolean, g_hash_table_remove, (GHashTable *c, const void *key), (c, key))
NOTED(write, void, g_hash_table_remove_all, (GHashTable *c), (c))
NOTED(write, guint, g_hash_table_foreach_remove,
      (GHashTable *c, GHRFunc test, void *data), (c, test, data))

NOTED(read, void *, g_tree_lookup, (GTree *c, const void *key), (c, key))
NOTED(read, GTreeNode *, g_tree_lower_bound, (GTree *c, const void *key), (c, key))
NOTED(read, GTreeNode *, g_tree_upper_bound, (GTree *c, const void *key), (c, key))
NOTED(read, void, g_tree_foreach, (GTree *c, GTraverseFunc visit, void *data), (c, visit, data))
NOTED(write, void, g_tree_insert, (GTree *c, void *key, void *value), (c, key, value))
NOTED(write, gboolean, g_tree_remove, (GTree *c, const void *key), (c, key))

NOTED(write, void, g_queue_push_head, (GQueue *c, void *data), (c, data))
NOTED(write, void, g_queue_push_tail, (GQueue *c, void *data), (c, data))
NOTED(write, void, g_queue_push_head_link, (GQueue *c, GList *link), (c, link))
NOTED(write, void, g_queue_push_tail_link, (GQueue *c, GList *link), (c, link))
NOTED(write, void, g_queue_insert_after_link, (GQueue *c, GList *at, GList *link), (c, at, link))
NOTED(write, void *, g_queue_pop_head, (GQueue *c), (c))
NOTED(write, void *, g_queue_pop_tail, (GQueue *c), (c))
NOTED(write, GList *, g_queue_pop_head_link, (GQueue *c), (c))
NOTED(write, GList *, g_queue_pop_tail_link, (GQueue *c), (c))
NOTED(write, gboolean, g_queue_remove, (GQueue *c, const void *data), (c, data))
NOTED(write, void, g_queue_unlink, (GQueue *c, GList *link), (c, link))

NOTED(write, void, g_ptr_array_add, (GPtrArray *c, void *data), (c, data))
NOTED(write, void, g_ptr_array_insert, (GPtrArray *c, int at, void *data), (c, at, data))
NOTED(write, void, g_ptr_array_set_size, (GPtrArray *c, int size), (c, size))
NOTED(write, void, g_ptr_array_sort, (GPtrArray *c, GCompareFunc compare), (c, compare))
NOTED(write, void *, g_ptr_array_remove_index, (GPtrArray *c, guint at), (c, at))
NOTED(write, void *, g_ptr_array_steal_index, (GPtrArray *c, guint at), (c, at))
NOTED(write, void *, g_ptr_array_steal_index_fast, (GPtrArray *c, guint at), (c, at))

NOTED(write, GArray *, g_array_append_vals, (GArray *c, const void *data, guint n), (c, data, n))
NOTED(write, GArray *, g_array_set_size, (GArray *c, guint size), (c, size))
NOTED(write, void, g_array_sort, (GArray *c, GCompareFunc compare), (c, compare))
/* clang-format on */
