/* main > run > outer > middle > inner, to be linked and started in many ways. */
#include "work.h"

/* Two builds tell themselves apart by this name. */
#ifndef ENTRY
#define ENTRY run
#endif

/* With -DFAR_TEXT and a section address, this lands in a second executable segment. */
#ifdef FAR_TEXT
__attribute__((section(".fartext")))
#endif
KEEP void
ENTRY(void);

KEEP void ENTRY(void) {
    for (;;)
        outer(FOREVER);
}

int main(void) {
    say_ready();
    ENTRY();
    return 0;
}
