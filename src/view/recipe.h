/* What the names in a view's path say: which functions make it. */
#pragma once

#include "format/weights_ops.h"

/* A recipe has at most one step of each stage. They apply in this order, whatever the path's. */
typedef enum {
    STAGE_ROOT,
    STAGE_EMA,
    STAGE_HF,
    STAGE_FILTER,
    STAGE_RENAME,
    STAGE_FACTORS,
    STAGE_MERGE,
    STAGE_CAST,
    STAGE_WEIGHTING, /* Last: a view's id has the coefficients in place of its name. */
    STAGE_COUNT
} Stage;

typedef struct Recipe Recipe;

typedef struct {
    const char *name;
    Stage stage;
    Dtype dtype; /* Of the result's real floating tensors; DTYPE_UNKNOWN leaves that to others. */
    bool takes_many; /* It is the mean of its inputs. */
    /* What it does to each input, or NULL. */
    Weights *(*apply)(Weights *weights, const Recipe *recipe, GError **error);
} Step;

/* The roots, such as fp32/, and then the modifiers, such as ema/. It ends with a NULL name. */
extern const Step view_steps[];

struct Recipe {
    const Step *steps[STAGE_COUNT];
    const GPtrArray *trainable; /* The GRegex of --trainable. */
    double decay;               /* The D of decay-D/, or 0. */
    GArray *shares;             /* The double that the path gives for each input, or NULL. */
};

/* False if there is no step of that name, or if it does not belong after the earlier ones. */
bool recipe_add(Recipe *recipe, const char *name);
bool recipe_is_modifier(const char *name);
/* Without the steps that choose or rename the model's tensors: what other weights go through. */
Recipe recipe_arithmetic(const Recipe *recipe);
/* The type of the result's real floating tensors, or DTYPE_UNKNOWN if each keeps its own. */
Dtype recipe_dtype(const Recipe *recipe);
bool recipe_is_weighted(const Recipe *recipe);
/* What input `index` of `count`, oldest first, is multiplied by in a mean. */
double recipe_coefficient(const Recipe *recipe, size_t index, size_t count);
/* Applies the steps to one input. */
Weights *recipe_apply(const Recipe *recipe, Weights *input, GError **error);
