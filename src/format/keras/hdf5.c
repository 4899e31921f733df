/*
 *   superblock      the magic, version 0, the widths of numbers, the end of the file, and the root
 *   object header   version 1: messages of (type, size, flags), which may go on in further blocks
 *   a group         has a symbol table message: a B-tree ("TREE") whose leaves ("SNOD") give each
 *                   member's header, and the offset of its name in a heap ("HEAP")
 *   a dataset       has a dataspace message (its shape), a datatype and a layout (where it lies)
 */
#include "format/keras/hdf5.h"

#include "format/arrays/array_tree.h"
#include "tensor/limits.h"

#define MAX_BLOCK_BYTES ((size_t)16 << 20)
#define MAX_METADATA_BYTES ((size_t)256 << 20)
#define UNDEFINED UINT64_MAX

enum {
    SUPERBLOCK_SIZE = 96,
    HEADER_PREFIX = 16,
    HEAP_PREFIX = 32,
    TREE_PREFIX = 24,
    LEAF_PREFIX = 8,
    SYMBOL_SIZE = 40,
};

enum {
    MESSAGE_DATASPACE = 0x1,
    MESSAGE_DATATYPE = 0x3,
    MESSAGE_EXTERNAL_FILES = 0x7,
    MESSAGE_LAYOUT = 0x8,
    MESSAGE_FILTERS = 0xb,
    MESSAGE_ATTRIBUTE = 0xc,
    MESSAGE_CONTINUATION = 0x10,
    MESSAGE_SYMBOL_TABLE = 0x11,
};
enum { FLAG_SHARED = 2 };
enum { CLASS_INTEGER, CLASS_FLOAT, CLASS_OPAQUE = 5, CLASS_ENUM = 8 };
enum { LAYOUT_VERSION = 3, LAYOUT_CONTIGUOUS = 1 };

typedef struct {
    Blob *file;
    Graph *graph;
    const Storage *storage;
    GHashTable *seen;  /* Addresses of structures. Each is read once, so there is no cycle. */
    size_t bytes_read; /* Of structures, which could overlap. */
} Reader;

typedef struct {
    const uint8_t *bytes;
    size_t size;
} Span;

typedef struct {
    uint64_t address, size;
} HdfRange;

/* What an object's messages say. */
typedef struct {
    bool is_group, has_shape, is_plain, is_odd, is_opaque, has_dtype_attribute;
    uint64_t tree, heap;
    Dtype dtype;
    unsigned rank;
    uint64_t shape[LIMIT_RANK];
    HdfRange data;
} Header;

/* Zero past the end, which the callers' other checks then refuse. */
static uint64_t number_at(Span span, size_t offset, size_t width)
{
    uint64_t number = 0;
    if (offset + width <= span.size)
        memcpy(&number, span.bytes + offset, width);
    return number;
}

static Span span_of(GBytes *block)
{
    return (Span){g_bytes_get_data(block, NULL), g_bytes_get_size(block)};
}

static bool damaged(const Reader *reader, const char *what, GError **error)
{
    return fail(error, CKPT_ERROR_FORMAT, "%s: %s; copy or save the file again", reader->file->name,
                what);
}

static bool too_deep(const Reader *reader, GError **error)
{
    return fail(error, CKPT_ERROR_LIMIT, "%s: nests deeper than the limit of %d",
                reader->file->name, ARRAY_TREE_MAX_DEPTH);
}

static bool unsupported(const Blob *file, const char *what, GError **error)
{
    return fail(error, CKPT_ERROR_UNSUPPORTED,
                "%s: uses %s, which Keras does not write; load it and save it again with Keras",
                file->name, what);
}

static GBytes *read_block(Reader *reader, HdfRange extent, GError **error)
{
    Blob *file = reader->file;
    if (extent.address > file->size || extent.size > file->size - extent.address) {
        damaged(reader, "an address in it lies past its end", error);
        return NULL;
    }
    reader->bytes_read += extent.size;
    if (extent.size > MAX_BLOCK_BYTES || reader->bytes_read > MAX_METADATA_BYTES)
        return fail_null(error, CKPT_ERROR_LIMIT,
                         "%s: its HDF5 structures are past the limit of %zu MiB each or %zu MiB in "
                         "all",
                         file->name, MAX_BLOCK_BYTES >> 20, MAX_METADATA_BYTES >> 20);
    if (!g_hash_table_add(reader->seen, GSIZE_TO_POINTER(extent.address))) {
        unsupported(file, "a second link to one HDF5 object", error);
        return NULL;
    }
    return blob_read_bytes(file, extent.size, extent.address, error);
}

static Dtype parse_integer(uint64_t size, bool is_signed)
{
    static const Dtype by_size[2][9] = {
        {[1] = DTYPE_U8, [2] = DTYPE_U16, [4] = DTYPE_U32, [8] = DTYPE_U64},
        {[1] = DTYPE_I8, [2] = DTYPE_I16, [4] = DTYPE_I32, [8] = DTYPE_I64}};
    return size == 1 || size == 2 || size == 4 || size == 8 ? by_size[is_signed][size]
                                                            : DTYPE_UNKNOWN;
}

static Dtype parse_float(uint64_t size, uint64_t fraction_bits)
{
    if (size == 2)
        return fraction_bits == 10 ? DTYPE_F16 : fraction_bits == 7 ? DTYPE_BF16 : DTYPE_UNKNOWN;
    if (size == 4 && fraction_bits == 23)
        return DTYPE_F32;
    return size == 8 && fraction_bits == 52 ? DTYPE_F64 : DTYPE_UNKNOWN;
}

/* A class, three bytes of flags and the size; then, for numbers, which bits they take. */
static void parse_datatype(Span type, Header *header)
{
    uint64_t class = number_at(type, 0, 1) & 0xf, flags = number_at(type, 1, 3);
    uint64_t size = number_at(type, 4, 4);
    bool is_usual = !(flags & 1) && number_at(type, 10, 2) == 8 * size; /* Bit 0 is big-endian. */
    if (class == CLASS_INTEGER && is_usual)
        header->dtype = parse_integer(size, flags & 8);
    else if (class == CLASS_FLOAT && is_usual)
        header->dtype = parse_float(size, number_at(type, 15, 1));
    else if (class == CLASS_ENUM && size == 1 && memmem(type.bytes, type.size, "FALSE", 6))
        header->dtype = DTYPE_BOOL;
    header->is_opaque = class == CLASS_OPAQUE && size == 2;
}

static void parse_dataspace(Span space, Header *header)
{
    uint64_t rank = number_at(space, 1, 1);
    header->has_shape =
        number_at(space, 0, 1) == 1 && rank <= LIMIT_RANK && space.size >= 8 + 8 * rank;
    header->rank = header->has_shape ? rank : 0;
    for (size_t i = 0; i < header->rank; i++)
        header->shape[i] = number_at(space, 8 + 8 * i, 8);
}

static void parse_message(uint64_t type, Span body, Header *header, GArray *blocks)
{
    switch (type) {
    case MESSAGE_DATASPACE:
        parse_dataspace(body, header);
        break;
    case MESSAGE_DATATYPE:
        parse_datatype(body, header);
        break;
    case MESSAGE_LAYOUT:
        header->is_plain =
            number_at(body, 0, 1) == LAYOUT_VERSION && number_at(body, 1, 1) == LAYOUT_CONTIGUOUS;
        header->data = (HdfRange){number_at(body, 2, 8), number_at(body, 10, 8)};
        break;
    case MESSAGE_EXTERNAL_FILES:
    case MESSAGE_FILTERS:
        header->is_odd = true;
        break;
    case MESSAGE_ATTRIBUTE:
        header->has_dtype_attribute |= body.size > 14 && memcmp(body.bytes + 8, "dtype", 6) == 0;
        break;
    case MESSAGE_CONTINUATION:
        g_array_append_vals(blocks, &(HdfRange){number_at(body, 0, 8), number_at(body, 8, 8)}, 1);
        break;
    case MESSAGE_SYMBOL_TABLE:
        header->is_group = true;
        header->tree = number_at(body, 0, 8);
        header->heap = number_at(body, 8, 8);
        break;
    default:
        break;
    }
}

static bool read_header(Reader *reader, uint64_t address, Header *header, GError **error)
{
    g_autoptr(GBytes) prefix = read_block(reader, (HdfRange){address, HEADER_PREFIX}, error);
    if (!prefix)
        return false;
    if (number_at(span_of(prefix), 0, 1) != 1)
        return unsupported(reader->file, "a later version of HDF5's object headers", error);
    g_autoptr(GArray) blocks = g_array_new(false, false, sizeof(HdfRange));
    HdfRange first = {address + HEADER_PREFIX, number_at(span_of(prefix), 8, 4)};
    g_array_append_val(blocks, first);
    for (guint i = 0; i < blocks->len; i++) {
        g_autoptr(GBytes) block = read_block(reader, g_array_index(blocks, HdfRange, i), error);
        if (!block)
            return false;
        Span messages = span_of(block);
        for (size_t at = 0, size; at + 8 <= messages.size; at += 8 + size) {
            size = number_at(messages, at + 2, 2);
            if (size > messages.size - at - 8)
                return damaged(reader, "an object's header is damaged", error);
            header->is_odd |= (number_at(messages, at + 4, 1) & FLAG_SHARED) != 0;
            parse_message(number_at(messages, at, 2), (Span){messages.bytes + at + 8, size}, header,
                          blocks);
        }
    }
    return true;
}

static const Value *make_dataset(const Reader *reader, const Header *header, GError **error)
{
    /* Keras has no other use for the attribute, whose text lies in yet another heap. */
    Dtype dtype = header->is_opaque && header->has_dtype_attribute ? DTYPE_BF16 : header->dtype;
    if (!header->has_shape || !header->is_plain || header->is_odd)
        return graph_unsupported_tensor(
            reader->graph, "is chunked, compressed or otherwise not stored as Keras stores "
                           "it; load the file and save it again with Keras");
    if (dtype == DTYPE_UNKNOWN)
        return graph_unsupported_tensor(
            reader->graph, "has a type that ckptfs does not know; save it in a common one");
    uint64_t count = 0, size = reader->file->size;
    HdfRange data = header->data;
    if (!shape_count(header->shape, header->rank, &count) ||
        data.size != count * dtype_info(dtype)->size ||
        (count > 0 && (data.address > size || data.size > size - data.address))) {
        damaged(reader, "a dataset's place does not match its shape", error);
        return NULL;
    }
    return graph_tensor(reader->graph, &(Tensor){.dtype = dtype,
                                                 .rank = header->rank,
                                                 .shape = header->shape,
                                                 .storage = reader->storage,
                                                 .start = count > 0 ? data.address : 0});
}

typedef struct {
    Value *members;
    Span names;
    unsigned depth;
} Group;

static const Value *read_object(Reader *reader, uint64_t address, unsigned depth, GError **error);

static GBytes *read_prefix(Reader *reader, HdfRange extent, const char *signature, GError **error)
{
    g_autoptr(GBytes) prefix = read_block(reader, extent, error);
    if (!prefix || (memcmp(span_of(prefix).bytes, signature, 4) != 0 &&
                    !damaged(reader, "a group's index is damaged", error)))
        return NULL;
    return g_steal_pointer(&prefix);
}

static bool read_leaf(Reader *reader, uint64_t address, const Group *group, GError **error)
{
    g_autoptr(GBytes) prefix = read_prefix(reader, (HdfRange){address, LEAF_PREFIX}, "SNOD", error);
    size_t size = prefix ? number_at(span_of(prefix), 6, 2) * SYMBOL_SIZE : 0;
    g_autoptr(GBytes) block =
        prefix ? read_block(reader, (HdfRange){address + LEAF_PREFIX, size}, error) : NULL;
    if (!block)
        return false;
    /* The headers lie among the data, and their round trips should overlap. */
    for (size_t at = 0; at < size; at += SYMBOL_SIZE)
        blob_prefetch(reader->file, HEADER_PREFIX, number_at(span_of(block), at + 8, 8));
    for (size_t at = 0; at < size; at += SYMBOL_SIZE) {
        uint64_t name = number_at(span_of(block), at, 8);
        uint64_t header = number_at(span_of(block), at + 8, 8);
        if (name >= group->names.size)
            return damaged(reader, "a name is damaged", error);
        if (header == UNDEFINED)
            return unsupported(reader->file, "a symbolic link", error);
        const char *text = (const char *)group->names.bytes + name;
        const Value *key =
            graph_string(reader->graph, VALUE_TEXT, text, strnlen(text, group->names.size - name));
        const Value *member = read_object(reader, header, group->depth + 1, error);
        if (!member || !graph_check_size(reader->graph, reader->file->name, error))
            return false;
        graph_put(reader->graph, group->members, key, member);
    }
    return true;
}

/* Keys and children alternate, each of 8 bytes. */
static bool read_tree(Reader *reader, uint64_t address, Group group, GError **error)
{
    g_autoptr(GBytes) prefix = read_prefix(reader, (HdfRange){address, TREE_PREFIX}, "TREE", error);
    size_t size = prefix ? number_at(span_of(prefix), 6, 2) * 16 : 0;
    g_autoptr(GBytes) block =
        prefix ? read_block(reader, (HdfRange){address + TREE_PREFIX, size}, error) : NULL;
    if (!block)
        return false;
    bool has_leaves = number_at(span_of(prefix), 5, 1) == 0;
    group.depth += !has_leaves;
    if (group.depth >= ARRAY_TREE_MAX_DEPTH)
        return too_deep(reader, error);
    for (size_t at = 8; at < size; at += 16)
        blob_prefetch(reader->file, LEAF_PREFIX, number_at(span_of(block), at, 8));
    for (size_t at = 8; at < size; at += 16) {
        uint64_t child = number_at(span_of(block), at, 8);
        if (!(has_leaves ? read_leaf(reader, child, &group, error)
                         : read_tree(reader, child, group, error)))
            return false;
    }
    return true;
}

static const Value *read_object(Reader *reader, uint64_t address, unsigned depth, GError **error)
{
    Header header = {.dtype = DTYPE_UNKNOWN};
    if (!read_header(reader, address, &header, error))
        return NULL;
    if (!header.is_group)
        return make_dataset(reader, &header, error);
    g_autoptr(GBytes) heap =
        read_prefix(reader, (HdfRange){header.heap, HEAP_PREFIX}, "HEAP", error);
    if (!heap)
        return NULL;
    HdfRange extent = {number_at(span_of(heap), 24, 8), number_at(span_of(heap), 8, 8)};
    g_autoptr(GBytes) names = read_block(reader, extent, error);
    if (!names)
        return NULL;
    Group group = {graph_value(reader->graph, VALUE_DICT), span_of(names), depth};
    return read_tree(reader, header.tree, group, error) ? group.members : NULL;
}

/*
 * At a place that depends on the version, the superblock has four addresses, of which the third is
 * the end of the file. Versions 2 and 3 also flag a file that is open for writing.
 */
bool hdf5_check(Blob *file, GError **error)
{
    uint8_t block[64];
    if (!blob_read(file, block, sizeof block, 0, error))
        return false;
    if (memcmp(block, HDF5_MAGIC, strlen(HDF5_MAGIC)) != 0)
        return fail(error, CKPT_ERROR_FORMAT, "%s: is not an HDF5 file", file->name);
    uint8_t version = block[8];
    uint8_t width = block[version < 2 ? 13 : 9];
    uint64_t end = 0;
    if (width <= sizeof end)
        memcpy(&end, block + (version < 2 ? 24 + 4 * version : 12) + (size_t)2 * width, width);
    bool is_open = block[version < 2 ? 20 : 11] & 1 && version != 1;
    return (end <= file->size && !(is_open && version >= 2)) ||
           fail(error, CKPT_ERROR_INCOMPLETE,
                "%s: is cut short; let the save finish or copy the file again", file->name);
}

const Value *hdf5_read(Blob *file, Graph *graph, GError **error)
{
    uint8_t bytes[SUPERBLOCK_SIZE];
    if (!hdf5_check(file, error) || !blob_read(file, bytes, sizeof bytes, 0, error))
        return NULL;
    Span block = {bytes, sizeof bytes};
    if (bytes[8] != 0 || bytes[13] != 8 || bytes[14] != 8 || number_at(block, 24, 8) != 0) {
        unsupported(file, "a later version of HDF5's superblock", error);
        return NULL;
    }
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    Reader reader = {file, graph, graph_storage(graph, DTYPE_U8, blob_ref(file)), seen, 0};
    return read_object(&reader, number_at(block, 64, 8), 0, error);
}
