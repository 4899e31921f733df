/* Columns of text on standard output, each as wide as its widest cell. */
#pragma once

#include "cli/term/output.h"

typedef struct Table Table;

/* `headings` are separated by spaces. One that starts with ">" has its column set to the right. */
Table *table_new(const char *headings);
void table_free(Table *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Table, table_free)

/* Add the next cell, row by row. NULL shows as "-". The second frees `text`. */
void table_add(Table *table, Style style, const char *text);
void table_take(Table *table, Style style, char *text);

/* Leaves out each column that has only NULL. */
void table_print(const Table *table);
