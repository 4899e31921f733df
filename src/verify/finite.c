#include "verify/finite.h"

#include "base/text.h"

#include <inttypes.h>
#include <math.h>

#define BLOCK 1024

/*
 * The bits that are all set in each number that is not finite, repeated to fill a word. Adding the
 * lowest of them then carries into the sign's place. 0 for types that mark NaN in another way.
 */
static uint64_t telling_bits(Dtype dtype)
{
    switch (dtype) {
    case DTYPE_F64:
        return 0x7ff0000000000000;
    case DTYPE_F32:
        return 0x7f8000007f800000;
    case DTYPE_F16:
        return 0x7c007c007c007c00;
    case DTYPE_BF16:
        return 0x7f807f807f807f80;
    case DTYPE_F8_E4M3:
        return 0x7f7f7f7f7f7f7f7f;
    case DTYPE_F8_E5M2:
        return 0x7c7c7c7c7c7c7c7c;
    default:
        return 0;
    }
}

static bool add_if_finite(Census *census, uint64_t bits, const uint8_t *block)
{
    uint64_t lowest = bits & ~(bits << 1), signs = (bits << 1) & ~bits, carried = 0, all = 0;
    for (size_t at = 0; at < BLOCK; at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, block + at, sizeof word);
        carried |= (word & bits) + lowest;
        all |= word;
    }
    if (carried & signs)
        return false;
    census->has_nonzero |= (all & ~signs) != 0;
    return true;
}

static void add_each(Census *census, Dtype dtype, const uint8_t *bytes, size_t len)
{
    for (size_t at = 0, size = dtype_info(dtype)->size; at < len; at += size) {
        double number = dtype_to_double(dtype, bytes + at);
        census->nans += isnan(number) != 0;
        census->above += isinf(number) && number > 0;
        census->below += isinf(number) && number < 0;
        census->has_nonzero |= isfinite(number) && number != 0;
    }
}

void census_add(Census *census, Dtype dtype, const uint8_t *bytes, size_t len)
{
    if (!dtype_is_floating(dtype))
        return;
    Dtype part = dtype_info(dtype)->part;
    uint64_t bits = telling_bits(part);
    census->numbers += len / dtype_info(part)->size;
    for (size_t at = 0; at < len; at += BLOCK)
        if (!bits || len - at < BLOCK || !add_if_finite(census, bits, bytes + at))
            add_each(census, part, bytes + at, MIN(BLOCK, len - at));
}

char *census_describe(const Census *census)
{
    uint64_t infinite = census->above + census->below;
    if (census->nans + infinite == 0)
        return NULL;
    if (census->numbers == 1)
        return g_strdup(census->nans ? "is NaN" : census->above ? "is inf" : "is -inf");
    GString *text = g_string_new("has ");
    if (census->nans)
        g_string_append_printf(text, "%" PRIu64 " NaN%s", census->nans, infinite ? " and " : "");
    if (infinite)
        g_string_append_printf(text, "%" PRIu64 " infinite", infinite);
    g_string_append_printf(text, " among %" PRIu64 " values", census->numbers);
    return g_string_free(text, FALSE);
}

bool census_is_expected(const Census *census, const char *name)
{
    /* What training computes, whatever the layer that it belongs to is called. */
    static Pattern trained = {.source = "(?:^|[./])(?:weight|bias|kernel|exp_avg|exp_avg_sq)$"};
    /* A trainer's record of its scores; fairseq's _float_tensor is never initialised. */
    static Pattern score = {.source = "(?:^|[._/])(?:callbacks|loops|best|scores?|metrics?|loss("
                                      "?:es)?|fitness|schedulers?|float_tensor)(?:$|[._/])"};
    /* Attention masks, a quantizer's range before it has seen data, the bounds of a space. */
    static Pattern unbounded = {.source = "(?:^|[._/])(?:masks?|masked_bias|alibi|(?:min|max)(?:_"
                                          "vals?|_value)?|low|high|bounds?|limits?)$"};
    if (census->numbers == 1 && pattern_matches(&score, name) && !pattern_matches(&trained, name))
        return true;
    bool is_mask = !census->above && !census->has_nonzero && census->below < census->numbers;
    return !census->nans && (is_mask || pattern_matches(&unbounded, name));
}
