/*
 * A manifest names the root of a B+tree. Both it and each node are
 *
 *   magic   length   version   compression   body, as it is or in zstd   CRC-32C
 *
 * A body is made of columns: one field of every entry, mostly as varints, and then the next field.
 *
 *   manifest   settings, a table of files, versions (each with its root's height, file and range)
 *   node       its height, a table of files, keys, and then
 *                in a leaf: each value's length, and either its file and offset or its bytes
 *                otherwise: each child's file and range
 *
 * A path or key is stored as how much it shares with the one before, and the rest. A child's keys
 * and paths omit the prefixes that its parent gives.
 */
#include "shards/orbax/ocdbt.h"

#include "base/parse_limit.h"
#include "shards/orbax/crc32c.h"
#include "tensor/block_cache.h"
#include "tensor/compressed.h"
#include "tensor/limits.h"

#define MAX_NODE_BYTES ((size_t)64 << 20)
#define MAX_ENTRIES 1000000
#define MAX_HEIGHT 32
#define MAX_KEY_BYTES (2 * (size_t)LIMIT_NAME_BYTES)
#define NODE_COST 1024
#define DECODE_STEP ((size_t)64 << 10)
#define UUID_SIZE 16

enum { HEADER_SIZE = 14, VERSION_AT = 12, COMPRESSION_AT, CRC_SIZE = 4 };

typedef struct {
    const KeyStore *files;
    KeyStore *values;
    ParseSlot *slot;
} Database;

/* The first mismatch sets `failed`; every later call then gives 0. */
typedef struct {
    const uint8_t *at, *end;
    bool failed;
} Cursor;

typedef struct {
    const char *path_prefix, *key_prefix;
    const char *path;
    uint64_t offset, size, height;
} NodeRef;

typedef struct {
    Database *database;
    const char *name; /* For messages. */
    Blob *body;
    const uint8_t *start;
    Cursor cursor;
    GPtrArray *paths, *path_prefixes; /* Its table of files. */
} BtreeNode;

static void node_clear(BtreeNode *node)
{
    blob_unref(node->body);
    g_clear_pointer(&node->paths, g_ptr_array_unref);
    g_clear_pointer(&node->path_prefixes, g_ptr_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BtreeNode, node_clear)

static const uint8_t *take(Cursor *cursor, uint64_t len)
{
    cursor->failed |= len > (size_t)(cursor->end - cursor->at);
    if (cursor->failed)
        return NULL;
    cursor->at += len;
    return cursor->at - len;
}

static uint64_t take_byte(Cursor *cursor)
{
    const uint8_t *byte = take(cursor, 1);
    return byte ? *byte : 0;
}

static uint64_t take_varint(Cursor *cursor)
{
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = take_byte(cursor);
        number |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
    cursor->failed = true;
    return 0;
}

static size_t take_count(Cursor *cursor)
{
    uint64_t count = take_varint(cursor);
    cursor->failed |= count > MAX_ENTRIES || count > (size_t)(cursor->end - cursor->at);
    return cursor->failed ? 0 : count;
}

/* Skips a column, and returns a cursor for it. */
static Cursor take_column(Cursor *cursor, size_t count)
{
    Cursor column = *cursor;
    for (size_t i = 0; i < count; i++)
        take_varint(cursor);
    return column;
}

static uint64_t take_last(Cursor *cursor, size_t count)
{
    take_column(cursor, count - 1);
    return take_varint(cursor);
}

/* Strings that share their starts. A third column, if any, gives the length of a prefix of each. */
typedef struct {
    Cursor shared, added, prefixes, bytes;
} Strings;

static Strings take_strings(Cursor *cursor, size_t count, bool has_prefixes)
{
    Strings strings;
    strings.shared = take_column(cursor, MAX(count, 1) - 1);
    strings.added = take_column(cursor, count);
    strings.prefixes = take_column(cursor, has_prefixes ? count : 0);
    strings.bytes = *cursor;
    Cursor added = strings.added;
    for (size_t i = 0; i < count; i++)
        take(cursor, take_varint(&added));
    return strings;
}

/* `text` starts with `fixed` bytes that are not stored, and then has the string before, if any. */
static bool next_string(Strings *strings, size_t index, GString *text, size_t fixed)
{
    uint64_t shared = index > 0 ? take_varint(&strings->shared) : 0;
    uint64_t added = take_varint(&strings->added);
    const uint8_t *bytes = take(&strings->bytes, added);
    if (!bytes || shared > text->len - fixed || fixed + shared + added > MAX_KEY_BYTES ||
        memchr(bytes, '\0', added))
        return false;
    g_string_append_len(g_string_truncate(text, fixed + shared), (const char *)bytes,
                        (gssize)added);
    return true;
}

static char *next_prefix(Strings *strings, const GString *text, size_t fixed)
{
    uint64_t len = take_varint(&strings->prefixes);
    return len <= text->len - fixed ? g_strndup(text->str, fixed + len) : NULL;
}

static bool damaged(const BtreeNode *node, GError **error)
{
    return fail(error, CKPT_ERROR_FORMAT,
                "%s: its OCDBT index is damaged; copy the checkpoint again", node->name);
}

static bool too_large(const Blob *stored, GError **error)
{
    return fail(error, CKPT_ERROR_LIMIT, "%s: an OCDBT node is larger than the limit of %zu MiB",
                stored->name, MAX_NODE_BYTES >> 20);
}

static GBytes *decode(const Database *database, Blob *packed, GError **error)
{
    g_autoptr(Decompressor) decoder = decompressor_new(packed, CODEC_ZSTD, block_cache_get_cache());
    g_autoptr(GByteArray) body = g_byte_array_new();
    for (size_t count = DECODE_STEP; count == DECODE_STEP;) {
        size_t len = body->len;
        if ((len + DECODE_STEP > MAX_NODE_BYTES && !too_large(packed, error)) ||
            !parse_slot_acquire(database->slot, len, error))
            return NULL;
        g_byte_array_set_size(body, len + DECODE_STEP);
        if (!decompressor_read(decoder, body->data + len, DECODE_STEP, &count, error))
            return NULL;
        g_byte_array_set_size(body, len + count);
    }
    size_t len = body->len;
    return g_bytes_new_take(g_realloc(g_byte_array_free(g_steal_pointer(&body), false), len + 1),
                            len);
}

static GBytes *read_body(const BtreeNode *node, Blob *stored, const char *magic, GError **error)
{
    if ((stored->size > MAX_NODE_BYTES && !too_large(stored, error)) ||
        !parse_slot_acquire(node->database->slot, stored->size, error))
        return NULL;
    g_autoptr(GBytes) whole = blob_read_bytes(stored, stored->size, 0, error);
    if (!whole)
        return NULL;
    const uint8_t *bytes = g_bytes_get_data(whole, NULL);
    if (stored->size <= HEADER_SIZE + CRC_SIZE || memcmp(bytes, magic, 4) != 0 ||
        !crc32c_matches(bytes, stored->size))
        return fail_null(error, CKPT_ERROR_INCOMPLETE,
                         "%s: its OCDBT index is cut short or damaged; let the save finish or copy "
                         "the checkpoint again",
                         node->name);
    if (bytes[VERSION_AT] != 0 || bytes[COMPRESSION_AT] > 1)
        return fail_null(error, CKPT_ERROR_UNSUPPORTED,
                         "%s: is in a later version of OCDBT; save it with use_ocdbt=False",
                         node->name);
    size_t size = stored->size - HEADER_SIZE - CRC_SIZE;
    g_autoptr(Blob) packed = blob_slice(stored, HEADER_SIZE, size);
    return bytes[COMPRESSION_AT] ? decode(node->database, packed, error)
                                 : g_bytes_new_from_bytes(whole, HEADER_SIZE, size);
}

static bool node_open(BtreeNode *node, Blob *stored, const char *magic, GError **error)
{
    g_autoptr(GBytes) body = read_body(node, stored, magic, error);
    if (!body)
        return false;
    size_t size = g_bytes_get_size(body);
    node->body = blob_from_bytes(body, node->name);
    node->start = g_bytes_get_data(body, NULL);
    node->cursor = (Cursor){node->start, node->start + size, false};
    return key_store_charge(node->database->values, NODE_COST + size, error);
}

static bool read_file_table(BtreeNode *node, const char *prefix, GError **error)
{
    node->paths = g_ptr_array_new_with_free_func(g_free);
    node->path_prefixes = g_ptr_array_new_with_free_func(g_free);
    size_t count = take_count(&node->cursor);
    Strings strings = take_strings(&node->cursor, count, true);
    g_autoptr(GString) path = g_string_new(prefix);
    for (size_t i = 0; i < count; i++) {
        char *base = next_string(&strings, i, path, strlen(prefix))
                         ? next_prefix(&strings, path, strlen(prefix))
                         : NULL;
        if (!base)
            return damaged(node, error);
        g_ptr_array_add(node->path_prefixes, base);
        g_ptr_array_add(node->paths, g_strdup(path->str));
        if (!key_store_charge(node->database->values, 2 * path->len, error))
            return false;
    }
    return true;
}

/* A path is only ever looked up among the files that were listed, so it cannot lead outside. */
static bool find_range(const Database *database, const char *path, StoredValue *range,
                       GError **error)
{
    g_autoptr(Blob) file = key_store_open(database->files, path, error);
    range->file = file;
    return file &&
           ((range->offset <= file->size && range->size <= file->size - range->offset) ||
            fail(error, CKPT_ERROR_INCOMPLETE,
                 "%s: is cut short; let the save finish or copy the checkpoint again", file->name));
}

static bool read_leaf(BtreeNode *node, const char *prefix, GError **error)
{
    Cursor *cursor = &node->cursor;
    size_t count = take_count(cursor), outside = 0;
    Strings keys = take_strings(cursor, count, false);
    Cursor sizes = take_column(cursor, count), kinds = *cursor;
    for (size_t i = 0; i < count; i++)
        outside += take_varint(cursor) != 0;
    Cursor files = take_column(cursor, outside);
    Cursor offsets = take_column(cursor, outside);
    g_autoptr(GString) key = g_string_new(prefix);
    for (size_t i = 0; i < count; i++) {
        uint64_t kind = take_varint(&kinds), file = kind ? take_varint(&files) : 0;
        StoredValue value = {node->body, (size_t)(cursor->at - node->start), take_varint(&sizes)};
        if (kind)
            value.offset = take_varint(&offsets);
        else
            take(cursor, value.size);
        if (cursor->failed || kind > 1 || (kind && file >= node->paths->len) ||
            !next_string(&keys, i, key, strlen(prefix)))
            return damaged(node, error);
        if ((kind && !find_range(node->database, node->paths->pdata[file], &value, error)) ||
            !key_store_add(node->database->values, key->str, value, error))
            return false;
    }
    return (!cursor->failed && cursor->at == cursor->end) || damaged(node, error);
}

static bool read_node(Database *database, const NodeRef *ref, GError **error);

static bool read_child(const BtreeNode *node, uint64_t file, NodeRef child, GError **error)
{
    if (node->cursor.failed || file >= node->paths->len || child.height > MAX_HEIGHT)
        return damaged(node, error);
    child.path = node->paths->pdata[file];
    child.path_prefix = node->path_prefixes->pdata[file];
    return read_node(node->database, &child, error);
}

static bool read_interior(BtreeNode *node, const NodeRef *ref, GError **error)
{
    Cursor *cursor = &node->cursor;
    size_t count = take_count(cursor), fixed = strlen(ref->key_prefix);
    Strings keys = take_strings(cursor, count, true);
    Cursor files = take_column(cursor, count);
    Cursor offsets = take_column(cursor, count);
    Cursor sizes = take_column(cursor, count);
    g_autoptr(GString) key = g_string_new(ref->key_prefix);
    for (size_t i = 0; i < count; i++) {
        g_autofree char *prefix =
            next_string(&keys, i, key, fixed) ? next_prefix(&keys, key, fixed) : NULL;
        if (!prefix)
            return damaged(node, error);
        NodeRef child = {.key_prefix = prefix,
                         .offset = take_varint(&offsets),
                         .size = take_varint(&sizes),
                         .height = ref->height - 1};
        if (!read_child(node, take_varint(&files), child, error))
            return false;
    }
    return !cursor->failed || damaged(node, error);
}

static bool read_node(Database *database, const NodeRef *ref, GError **error)
{
    StoredValue range = {.offset = ref->offset, .size = ref->size};
    if (!find_range(database, ref->path, &range, error))
        return false;
    g_autoptr(Blob) stored = blob_slice(range.file, range.offset, range.size);
    g_auto(BtreeNode) node = {.database = database, .name = range.file->name};
    if (!node_open(&node, stored, "\x0c\xdb\x20\xde", error))
        return false;
    if (take_byte(&node.cursor) != ref->height)
        return damaged(&node, error);
    return read_file_table(&node, ref->path_prefix, error) &&
           (ref->height == 0 ? read_leaf(&node, ref->key_prefix, error)
                             : read_interior(&node, ref, error));
}

static bool read_manifest(BtreeNode *node, const char *prefix, GError **error)
{
    Cursor *cursor = &node->cursor;
    take(cursor, UUID_SIZE);
    if (take_varint(cursor) != 0)
        return fail(error, CKPT_ERROR_UNSUPPORTED,
                    "%s: is one of OCDBT's numbered manifests; save it with use_ocdbt=False",
                    node->name);
    /* The largest value in a leaf, the largest node, the versions' arity, and zstd's level. */
    take_column(cursor, 2);
    take(cursor, 1);
    take(cursor, take_varint(cursor) ? sizeof(int32_t) : 0);
    if (!read_file_table(node, prefix, error))
        return false;
    size_t count = take_count(cursor);
    if (count == 0)
        return damaged(node, error);
    take_column(cursor, count);
    take(cursor, count - 1);
    NodeRef root = {.key_prefix = "", .height = take_byte(cursor)};
    uint64_t file = take_last(cursor, count);
    root.offset = take_last(cursor, count);
    root.size = take_last(cursor, count);
    bool is_empty = root.offset == UINT64_MAX && !cursor->failed;
    return is_empty || read_child(node, file, root, error);
}

KeyStore *ocdbt_open(const KeyStore *files, const char *folder, GError **error)
{
    g_autofree char *prefix = g_strconcat(folder, *folder ? "/" : "", NULL);
    g_autofree char *path = g_strconcat(prefix, OCDBT_MANIFEST, NULL);
    g_autoptr(Blob) manifest = key_store_open(files, path, error);
    if (!manifest)
        return NULL;
    g_autoptr(KeyStore) values = key_store_new(manifest->name);
    g_auto(ParseSlot) slot = {.kind = PARSE_READ};
    g_auto(BtreeNode) node = {.database = &(Database){files, values, &slot},
                              .name = manifest->name};
    if (!node_open(&node, manifest, "\x0c\xdb\x3a\x2a", error) ||
        !read_manifest(&node, prefix, error))
        return NULL;
    return g_steal_pointer(&values);
}
