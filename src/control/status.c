/* "status": the daemon, its sources and its cache. It answers in an outage too. */
#include "control/status.h"

#include "base/log.h"
#include "base/parallel.h"
#include "control/dispatch.h"

#include <math.h>
#include <unistd.h>

typedef struct {
    const GPtrArray *all;
    json_object **sources;
} SourceChecks;

static bool check_source(size_t index, void *data, G_GNUC_UNUSED GError **error)
{
    const SourceChecks *checks = data;
    const Source *checked = checks->all->pdata[index];
    g_autoptr(GError) failure = NULL;
    bool answered = listing_cache_check(checked->listings, false, &failure);
    json_object *source = checks->sources[index] = json_object_new_object();
    json_set_text(source, "source", checked->store->name);
    json_set_text(source, "state", failure ? "failing" : answered ? "ok" : "silent");
    json_set_text(source, "error", failure ? failure->message : NULL);
    return true;
}

static json_object *describe_sources(Tree *tree)
{
    const GPtrArray *all = tree_sources(tree);
    g_autofree json_object **sources = g_new0(json_object *, all->len);
    parallel_for(all->len, check_source, &(SourceChecks){all, sources}, NULL);
    json_object *array = json_object_new_array();
    for (guint i = 0; i < all->len; i++)
        json_object_array_add(array, sources[i]);
    return array;
}

json_object *status_of_problems(const char *about, uint64_t *errors)
{
    g_autoptr(GArray) problems = log_problems(errors);
    json_object *array = json_object_new_array();
    for (guint i = 0; i < problems->len; i++) {
        const LogProblem *problem = &g_array_index(problems, LogProblem, i);
        if (about && !strstr(problem->message, about))
            continue;
        json_object *object = json_object_new_object();
        json_set_count(object, "time", (uint64_t)problem->time);
        json_set_text(object, "level", problem->is_error ? "error" : "warning");
        json_set_text(object, "message", problem->message);
        json_object_array_add(array, object);
    }
    return array;
}

static void add_cache(json_object *status, Cache *open)
{
    CacheFigures figures = cache_figures(open);
    json_object *cache = json_object_new_object(), *transfers = json_object_new_object();
    uint64_t read = figures.hit + figures.missed;
    json_set_text(cache, "path", figures.path);
    json_set_count(cache, "used_bytes", figures.used);
    json_set_count(cache, "capacity_bytes", figures.room);
    json_set_count(cache, "unwritten_bytes", figures.unwritten);
    json_set_count(cache, "hit_bytes", figures.hit);
    json_set_count(cache, "missed_bytes", figures.missed);
    json_set_number(cache, "hit_rate", read ? (double)figures.hit / (double)read : NAN);
    json_object_object_add(status, "cache", cache);
    json_set_count(transfers, "running", figures.running);
    json_set_count(transfers, "queued", figures.queued);
    json_set_count(transfers, "failed", figures.failed);
    json_set_count(transfers, "fetched_bytes", figures.fetched);
    json_object_object_add(status, "transfers", transfers);
}

json_object *handle_status(Call *call, G_GNUC_UNUSED GError **error)
{
    json_object *status = answer_new();
    json_set_text(status, "ckptfs", PACKAGE_VERSION);
    json_set_count(status, "pid", (uint64_t)getpid());
    json_set_count(status, "started", (uint64_t)call->mounted);
    json_set_count(status, "inodes", call->inodes);
    json_object_object_add(status, "sources", describe_sources(call->tree));
    add_cache(status, tree_cache(call->tree));
    json_object_object_add(status, "uploads", status_of_uploads(call->uploader));
    uint64_t errors;
    json_object_object_add(status, "recent", status_of_problems(NULL, &errors));
    json_set_count(status, "errors", errors);
    return status;
}
