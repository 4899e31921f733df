/* Finds all that is stored at or below a path, and then reads it. */
#pragma once

#include "tree/tree.h"
#include "verify/findings.h"

typedef struct {
    uint64_t files, bytes, checkpoints;
    /* Private. */
    Tree *tree;
    Verification *verification;
    const char *top, *start;
    GPtrArray *jobs;
    GPtrArray *verdicts;  /* Of whole checkpoints. */
    GHashTable *followed; /* The folders that links have led to. */
} VerifyPlan;

/* No link may lead above `top`. `start` is what is being verified. Both are borrowed. */
VerifyPlan verify_plan_new(Tree *tree, Verification *verification, const char *top,
                           const char *start);
void verify_plan_clear(VerifyPlan *plan);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(VerifyPlan, verify_plan_clear)

/* The stored file or folder at `start`. What cannot be opened is a finding. */
void verify_plan_add_stored(VerifyPlan *plan);
void verify_plan_add_file(VerifyPlan *plan, const char *path, Blob *file);

void verify_plan_run(VerifyPlan *plan);
