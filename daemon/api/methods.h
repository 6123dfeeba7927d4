/* What the control socket offers. */
#pragma once

#include "daemon/control/control.h"

/* For ControlSettings, with the Manager as userdata. */
extern const Method manager_methods[];
