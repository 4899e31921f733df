/*
 * Steps through JSON without building it. json-c would take some thirty times a safetensors
 * header's size in memory, and most headers are read only to find where the file should end.
 *
 * The first mismatch sets `failed`; every later call then does nothing and gives 0 or false.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *at, *end;
    bool failed;
} Scanner;

/* Takes `word` if it comes next. */
bool scanner_accept(Scanner *scanner, const char *word);
/* Whether only white space is left. */
bool scanner_is_done(Scanner *scanner);

/*
 * Steps to item `index` of an object ("{}") or an array ("[]"), or past its end:
 * `for (size_t i = 0; scanner_next(scanner, "[]", i); i++)`.
 */
bool scanner_next(Scanner *scanner, const char *brackets, size_t index);

/* Replace the content of `out`. scanner_key() also takes the colon. */
void scanner_string(Scanner *scanner, GString *out);
void scanner_key(Scanner *scanner, GString *out);
/* A whole number from 0 to 2^63 - 1. */
uint64_t scanner_size(Scanner *scanner);
/* Skips any one value. */
void scanner_skip(Scanner *scanner);
