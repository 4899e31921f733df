/* "status": the daemon, its sources and its cache. It asks no store, so it answers in an outage. */
#include "control/call.h"

#include <unistd.h>

json_object *handle_status(G_GNUC_UNUSED Call *call, G_GNUC_UNUSED GError **error)
{
    json_object *status = json_object_new_object();
    json_set_text(status, "ckptfs", PACKAGE_VERSION);
    json_object_object_add(status, "pid", json_object_new_int64(getpid()));
    return status;
}
