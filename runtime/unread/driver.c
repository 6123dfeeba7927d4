/* Runtimes whose frames perfd cannot read. They are claimed only so that doctor can name them. */
#include "runtime/driver.h"

const RuntimeDriver unread_driver = {.name = "", .version = 1};
