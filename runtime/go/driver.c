/* Go. Its table of functions gives names and unwind rules, so its frames are walked as native ones.
 */
#include "runtime/driver.h"

const RuntimeDriver go_driver = {.name = "Go"};
