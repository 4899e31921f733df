/*
 * Most changes to a byte only break the syntax. So half of the mutations replace one whole value,
 * which takes the input past the parser and on to the arithmetic.
 */
#include "fuzz.h"

#include "pickle/opcodes.h"

#define TRIES 200

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static uint64_t edgy_number(GRand *rand)
{
    if (g_rand_boolean(rand))
        return g_rand_int_range(rand, 0, 9);
    return (UINT64_C(1) << g_rand_int_range(rand, 0, 64)) + g_rand_int_range(rand, -1, 2);
}

static void append_pickled(GString *out, GRand *rand)
{
    static const char lone[] = "N)]}2\x88";
    uint64_t number = edgy_number(rand);
    int choice = g_rand_int_range(rand, 0, 8);
    if (choice == 0) {
        g_string_append_c(out, lone[g_rand_int_range(rand, 0, sizeof lone - 1)]);
    } else if (choice == 1 || number < 256) {
        g_string_append_c(out, choice == 1 ? OP_BINGET : OP_BININT1);
        g_string_append_c(out, (char)(choice == 1 ? g_rand_int_range(rand, 0, 64) : (int)number));
    } else {
        g_string_append(out, "\x8a\x08");
        g_string_append_len(out, (const char *)&number, sizeof number);
    }
}

/* The length of the value that seems to start at `at`, or 0; `out` gets another in its spelling. */
static size_t find_value(const uint8_t *at, const uint8_t *end, GString *out, GRand *rand)
{
    size_t len = 0;
    g_string_truncate(out, 0);
    while (at + len < end && g_ascii_isdigit(at[len]))
        len++;
    if (len > 0) {
        g_string_printf(out, "%" G_GUINT64_FORMAT, edgy_number(rand));
    } else if (end - at >= 2 && (*at == OP_BININT1 || *at == OP_BINGET) && at[1] < ' ') {
        append_pickled(out, rand);
        len = 2;
    }
    return len;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    static GRand *rand;
    if (!rand)
        rand = g_rand_new_with_seed(seed);
    g_autoptr(GString) value = g_string_new(NULL);
    for (int i = 0; seed % 2 && size > 0 && i < TRIES; i++) {
        size_t at = g_rand_int_range(rand, 0, (int)size);
        size_t len = find_value(data + at, data + size, value, rand);
        if (len == 0 || size - len + value->len > room)
            continue;
        bool is_safetensors = size > 8 && memcmp(data + 2, "\0\0\0\0\0\0{", 7) == 0;
        size_t header = is_safetensors ? data[0] + (size_t)256 * data[1] : 0;
        if (at >= 8 && at < 8 + header)
            memcpy(data, &(uint16_t){header - len + value->len}, 2);
        memmove(data + at + value->len, data + at + len, size - at - len);
        memcpy(data + at, value->str, value->len);
        return size - len + value->len;
    }
    return LLVMFuzzerMutate(data, size, room);
}
