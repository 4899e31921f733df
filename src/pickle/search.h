/*
 * Questions about what lies under a value. Graphs may be shared and cyclic, so all the questions of
 * one Survey draw on one budget of steps. Once it is spent every answer is "no", and the asker must
 * call survey_check() before trusting what it has found.
 */
#pragma once

#include "pickle/graph.h"

typedef struct {
    size_t steps;
    GHashTable *seen;
    GPtrArray *pending;
} Survey;

void survey_clear(Survey *survey);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Survey, survey_clear)

/* Counts steps that the asker took by itself. False once the budget is spent. */
bool survey_spend(Survey *survey, size_t steps);
/* Fails with LIMIT, naming `name`, if the budget is spent. */
bool survey_check(const Survey *survey, const char *name, GError **error);

/* Whether it is, or leads to, a tensor or a storage. */
bool survey_has_tensors(Survey *survey, const Value *value);
/* Whether it is a pickled torch.nn.Module. */
bool survey_is_module(Survey *survey, const Value *value);
/* Whether an item is the state of an optimizer, or of several. `key` may be NULL. */
bool survey_is_optimizer(Survey *survey, const Value *key, const Value *item);
/* Whether one is among its items, or theirs. */
bool survey_has_optimizer(Survey *survey, const Value *value);
