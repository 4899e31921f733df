/*
 * What torch.save() wrote before 1.6, and still does on request:
 *
 *   five pickles   a magic number, 1001, facts about the machine, the object, the storages' keys
 *   per key        8 bytes that count its elements, then the elements
 *
 * Nothing says how long the pickles are, so a longer and longer start of the file is tried.
 */
#include "base/parse_limit.h"
#include "format/reader.h"
#include "format/torch_pickle.h"
#include "pickle/opcodes.h"
#include "tensor/limits.h"

#define FIRST_TRY ((size_t)64 << 10)

enum { PICKLE_OBJECT = 3, PICKLE_KEYS, PICKLE_COUNT };

static bool damaged(const Blob *file, GError **error)
{
    return fail(error, CKPT_ERROR_FORMAT,
                "%s: its storages are not those that its pickle names; copy or save the file again",
                file->name);
}

static bool fill_storages(Blob *file, uint64_t offset, const Value *keys, Graph *graph,
                          GHashTable *storages, GError **error)
{
    const Storage *last = NULL;
    if (value_count(keys) != g_hash_table_size(storages))
        return damaged(file, error);
    for (size_t i = 0; i < value_count(keys); i++) {
        const char *key = value_text(value_item(keys, i));
        const Value *value = key ? g_hash_table_lookup(storages, key) : NULL;
        if (!value || value->storage->bytes)
            return damaged(file, error);
        last = value->storage;
        offset += sizeof(uint64_t);
        if (offset + last->size > file->size)
            return fail(
                error, CKPT_ERROR_INCOMPLETE,
                "%s: ends before its last tensor does; let the save finish or copy the file again",
                file->name);
        graph_fill_storage(graph, (Storage *)last, blob_slice(file, offset, last->size));
        offset += last->size;
    }
    if (!last || offset == file->size)
        return true;
    /* Something follows, so the size proves nothing. The last count is in place only if all are. */
    uint64_t count = 0;
    if (!blob_read(file, &count, sizeof count, offset - last->size - sizeof count, error))
        return false;
    return count == last->size / dtype_info(last->dtype)->size || damaged(file, error);
}

/* Sets *wants_more if the pickles go on past the bytes at hand. */
static const Value *read_pickles(Blob *file, PickleInput input, bool *wants_more, GError **error)
{
    const uint8_t *start = input.at;
    g_autoptr(GHashTable) storages = torch_storages_new();
    const Value *pickles[PICKLE_COUNT];
    for (size_t i = 0; i < PICKLE_COUNT; i++) {
        pickles[i] = torch_pickle_read(&input, storages, error);
        if (!pickles[i]) {
            *wants_more =
                (size_t)(input.end - start) < file->size && error_is(*error, CKPT_ERROR_INCOMPLETE);
            return NULL;
        }
    }
    uint64_t offset = (size_t)(input.at - start);
    return fill_storages(file, offset, pickles[PICKLE_KEYS], input.graph, storages, error)
               ? pickles[PICKLE_OBJECT]
               : NULL;
}

const Value *torch_legacy_read(Blob *file, const uint8_t *start, size_t len, Graph *graph,
                               GError **error)
{
    PickleInput input = {.name = file->name, .graph = graph, .at = start, .end = start + len};
    return read_pickles(file, input, &(bool){false}, error);
}

static State *try_open(Blob *file, size_t len, bool *wants_more, GError **error)
{
    g_auto(ParseSlot) slot = {.kind = PARSE_READ};
    if (!parse_slot_acquire(&slot, len, error))
        return NULL;
    g_autofree uint8_t *bytes = g_malloc(len);
    if (!blob_read(file, bytes, len, 0, error))
        return NULL;
    g_autoptr(Graph) graph = graph_new();
    PickleInput input = {.name = file->name, .graph = graph, .at = bytes, .end = bytes + len};
    const Value *root = read_pickles(file, input, wants_more, error);
    return root ? state_new(g_steal_pointer(&graph), root, NULL, file->name, file->id) : NULL;
}

State *torch_legacy_open(Blob *file, GError **error)
{
    for (size_t len = FIRST_TRY; len <= LIMIT_PICKLE_BYTES; len *= 4) {
        g_autoptr(GError) cause = NULL;
        bool wants_more = false;
        State *state = try_open(file, MIN(len, file->size), &wants_more, &cause);
        if (!state && !wants_more)
            error_propagate(error, &cause);
        if (!wants_more)
            return state;
    }
    return fail_null(error, CKPT_ERROR_LIMIT,
                     "%s: its pickle is larger than the limit of %d MiB; save bulk data as tensors",
                     file->name, LIMIT_PICKLE_BYTES >> 20);
}

bool torch_legacy_detect(const uint8_t *head)
{
    static const uint8_t magic[] = {OP_LONG1, 10,   0x6c, 0xfc, 0x9c, 0x46,
                                    0xf9,     0x20, 0x6a, 0xa8, 0x50, 0x19};
    const uint8_t *number = head + (head[2] == OP_FRAME ? 11 : 2);
    return head[0] == OP_PROTO && memcmp(number, magic, sizeof magic) == 0;
}
