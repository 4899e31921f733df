#include "view/recipe.h"

#include "base/text.h"

#include <math.h>

#define DECAY "decay-"

static Weights *keep_trainable(Weights *weights, const Recipe *recipe, G_GNUC_UNUSED GError **error)
{
    return weights_filter(weights, recipe->trainable);
}

static Weights *unwrap(Weights *weights, G_GNUC_UNUSED const Recipe *recipe, GError **error)
{
    return weights_unwrap(weights, error);
}

const Step view_steps[] = {
    {"avg", STAGE_ROOT, .dtype = DTYPE_F32, .takes_many = true},
    {"fp32", STAGE_ROOT, .dtype = DTYPE_F32},
    {"weights", STAGE_ROOT, .dtype = DTYPE_UNKNOWN},
    {"ema", STAGE_EMA, .dtype = DTYPE_UNKNOWN},
    {"hf", STAGE_HF, .dtype = DTYPE_UNKNOWN},
    {"trainable", STAGE_FILTER, .dtype = DTYPE_UNKNOWN, .apply = keep_trainable},
    {"unwrapped", STAGE_RENAME, .dtype = DTYPE_UNKNOWN, .apply = unwrap},
    {"factors", STAGE_FACTORS, .dtype = DTYPE_UNKNOWN},
    {"merged", STAGE_MERGE, .dtype = DTYPE_F32},
    {"bf16", STAGE_CAST, .dtype = DTYPE_BF16},
    {"fp16", STAGE_CAST, .dtype = DTYPE_F16},
    {"linear", STAGE_WEIGHTING, .dtype = DTYPE_UNKNOWN},
    {DECAY, STAGE_WEIGHTING, .dtype = DTYPE_UNKNOWN},
    {.name = NULL},
};

/* 0 unless the name is decay-D, with D above 0 and below 1. */
static double decay_of(const char *name)
{
    static Pattern decay = {.source = "^" DECAY "0?\\.\\d+\\z"};
    double value = g_str_has_prefix(name, DECAY) && pattern_matches(&decay, name)
                       ? g_ascii_strtod(name + strlen(DECAY), NULL)
                       : 0;
    return value < 1 ? value : 0;
}

static const Step *find_step(const char *name)
{
    if (g_str_has_prefix(name, DECAY))
        name = decay_of(name) > 0 ? DECAY : "";
    for (const Step *step = view_steps; step->name; step++)
        if (g_str_equal(step->name, name))
            return step;
    return NULL;
}

bool recipe_is_modifier(const char *name)
{
    return find_step(name) && find_step(name)->stage != STAGE_ROOT;
}

Recipe recipe_arithmetic(const Recipe *recipe)
{
    const Step *const *steps = recipe->steps;
    return (Recipe){.steps = {[STAGE_ROOT] = steps[STAGE_ROOT],
                              [STAGE_FACTORS] = steps[STAGE_FACTORS],
                              [STAGE_CAST] = steps[STAGE_CAST],
                              [STAGE_WEIGHTING] = steps[STAGE_WEIGHTING]},
                    .decay = recipe->decay,
                    .shares = recipe->shares};
}

bool recipe_add(Recipe *recipe, const char *name)
{
    const Step *step = find_step(name);
    if (!step || recipe->steps[step->stage] ||
        (step->stage == STAGE_FILTER && recipe->trainable->len == 0) ||
        (step->stage == STAGE_FACTORS && !recipe->steps[STAGE_ROOT]->takes_many) ||
        (step->stage == STAGE_WEIGHTING &&
         (!recipe->steps[STAGE_ROOT]->takes_many || recipe->shares)))
        return false;
    if (step->stage == STAGE_WEIGHTING)
        recipe->decay = decay_of(name);
    recipe->steps[step->stage] = step;
    return true;
}

Dtype recipe_dtype(const Recipe *recipe)
{
    for (Stage stage = STAGE_COUNT; stage-- > 0;)
        if (recipe->steps[stage] && recipe->steps[stage]->dtype != DTYPE_UNKNOWN)
            return recipe->steps[stage]->dtype;
    return DTYPE_UNKNOWN;
}

bool recipe_is_weighted(const Recipe *recipe)
{
    return recipe->shares || recipe->steps[STAGE_WEIGHTING];
}

double recipe_coefficient(const Recipe *recipe, size_t index, size_t count)
{
    /* Also for a base model's side file, which is the only input of its view. */
    if (count == 1 || !recipe_is_weighted(recipe))
        return 1;
    if (recipe->shares)
        return g_array_index(recipe->shares, double, index);
    return recipe->decay > 0 ? pow(recipe->decay, (double)(count - 1 - index))
                             : (double)(index + 1);
}

Weights *recipe_apply(const Recipe *recipe, Weights *input, GError **error)
{
    Weights *weights = weights_ref(input);
    for (Stage stage = 0; weights && stage < STAGE_COUNT; stage++) {
        if (!recipe->steps[stage] || !recipe->steps[stage]->apply)
            continue;
        g_autoptr(Weights) before = weights;
        weights = recipe->steps[stage]->apply(before, recipe, error);
    }
    return weights;
}
