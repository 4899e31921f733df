#include "view/recipe.h"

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
    {.name = NULL},
};

static const Step *find_step(const char *name)
{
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
                              [STAGE_CAST] = steps[STAGE_CAST]}};
}

bool recipe_add(Recipe *recipe, const char *name)
{
    const Step *step = find_step(name);
    if (!step || recipe->steps[step->stage] ||
        (step->stage == STAGE_FILTER && recipe->trainable->len == 0) ||
        (step->stage == STAGE_FACTORS && !recipe->steps[STAGE_ROOT]->takes_many))
        return false;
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
