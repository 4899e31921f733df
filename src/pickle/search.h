/*
 * Questions about what lies under a value. Graphs may be shared and cyclic, so all the questions of
 * one GraphSearch draw on one budget of steps. Once it is spent every answer is "no", and the asker
 * must call graph_search_check() before trusting what it has found.
 */
#pragma once

#include "pickle/graph.h"

typedef struct {
    size_t steps;
    GHashTable *seen;
    GPtrArray *pending;
} GraphSearch;

void graph_search_clear(GraphSearch *search);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraphSearch, graph_search_clear)

/* Counts steps that the asker took by itself. False once the budget is spent. */
bool graph_search_spend(GraphSearch *search, size_t steps);
/* Fails with LIMIT, naming `name`, if the budget is spent. */
bool graph_search_check(const GraphSearch *search, const char *name, GError **error);

/* Whether it is, or leads to, a tensor or a storage. */
bool graph_search_has_tensors(GraphSearch *search, const Value *value);
/* The attributes of a pickled torch.nn.Module, as a dict; NULL for any other value. */
const Value *graph_search_module_attributes(GraphSearch *search, const Value *value);
/* Whether it is a pickled torch.nn.Module. */
bool graph_search_is_module(GraphSearch *search, const Value *value);
/* Whether an item is the state of an optimizer, or of several. `key` may be NULL. */
bool graph_search_is_optimizer(GraphSearch *search, const Value *key, const Value *item);
/* Whether one is among its items, or theirs. */
bool graph_search_has_optimizer(GraphSearch *search, const Value *value);
