/* A mount's status in Prometheus's text format. */
#pragma once

#include "control/json.h"

void prometheus_print(json_object *status);
