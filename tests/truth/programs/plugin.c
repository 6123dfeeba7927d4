/* A library with one exported function, whose name the build chooses. */
#include "work.h"

#ifndef ENTRY
#define ENTRY plugin
#endif

void ENTRY(unsigned long rounds);

KEEP void ENTRY(unsigned long rounds) {
    outer(rounds);
    sink++;
}
