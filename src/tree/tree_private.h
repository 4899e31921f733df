/* What opening a tree (tree.c) hands to the questions that are put to it (questions.c). */
#pragma once

#include "tree/tree.h"

struct Tree {
    TreeOptions *options;
    Cache *cache;
    GPtrArray *watches;
    LocalLayer *local; /* NULL unless it is writable. */
    GPtrArray *stores; /* Each source as store_open() gave it, */
    GPtrArray *names;  /* and its NAME or "". */
    GPtrArray *tops;   /* A Dir for each source. */
};
