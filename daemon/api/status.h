/* The reply to io.perfd.Status, gathered from every stage. */
#pragma once

#include "common/protocol/json.h"
#include "daemon/manager.h"

json_object *status_build(const Manager *m);
