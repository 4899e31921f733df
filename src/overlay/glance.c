#include "overlay/glance.h"

/* Remembered, as the source may speak again before the failure is looked at. */
static bool meets_silence(Glance *glance)
{
    for (guint i = 0; i < glance->dirs->len && !glance->met_silence; i++)
        if (cache_source_is_silent(glance->cache, glance->dirs->pdata[i]))
            glance->met_silence = true;
    return glance->met_silence;
}

static bool is_cancelled(const Requester *self)
{
    Glance *glance = (Glance *)self;
    return meets_silence(glance) || (glance->outer && glance->outer->is_cancelled(glance->outer));
}

void glance_begin(Glance *glance, Cache *cache, const GPtrArray *dirs)
{
    Context *context = context_get();
    *glance = (Glance){0};
    if (!context->lookup || !context->lookup->lenient)
        return;
    const Requester *outer = context->requester;
    gint64 since = outer ? outer->since : context->lookup->started;
    *glance = (Glance){{since, is_cancelled}, outer, cache, dirs, false};
    context->requester = &glance->base;
}

void glance_end(Glance *glance, GError *failure)
{
    if (!glance->cache)
        return;
    context_get()->requester = glance->outer;
    if (error_is(failure, CKPT_ERROR_WOULD_BLOCK) && meets_silence(glance))
        failure->code = CKPT_ERROR_IO;
}
