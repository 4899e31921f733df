/*
 * Cuts a pickle's bytes into opcodes and operands. What is taken stays valid until the next call.
 * Each fails with INCOMPLETE if the bytes end first.
 */
#pragma once

#include "pickle/read.h"

#define MAX_GLOBAL_BYTES 1024

const uint8_t *pickle_take(PickleInput *in, uint64_t len, GError **error);
/* *len leaves out the newline. */
const uint8_t *pickle_take_line(PickleInput *in, size_t *len, GError **error);
/* Offers the next `len` bytes to the stream's place(), and skips them if that sets *value. */
bool pickle_offer_string(PickleInput *in, uint64_t len, const Value **value, GError **error);
/* With the number that follows it, or 0. */
bool pickle_take_opcode(PickleInput *in, uint8_t *opcode, uint64_t *operand, GError **error);

/*
 * A first pass over a stream, which it then rewinds. The keys of `shared` become the places in the
 * memo that are read, up to one more than LIMIT_OBJECTS. Damage is left for the second pass,
 * unless that will stop short of it, at the stream's cut.
 */
bool pickle_find_shared(PickleInput *in, GHashTable *shared, GError **error);
