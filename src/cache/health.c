#include "cache/health.h"

void service_note_start(Service *service, gint64 now)
{
    gint64 failed = service->failed;
    if (!failed || now - failed > SAME_WAIT)
        service->since = now;
    service->busy = true;
}

void service_note_progress(Service *service, gint64 now)
{
    service->since = now;
    service->failed = 0;
}

bool service_is_stalled(const Service *service, gint64 now)
{
    return service->busy && now - service->since > STALL_TIME;
}
