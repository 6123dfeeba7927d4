// Nothing but exceptions, so that samples fall where the unwinder enters a handler.
#include "work.h"

struct Guard {
    ~Guard() {
        sink++;
    }
};

extern "C" KEEP void thrower() {
    throw 1;
}

extern "C" KEEP void guarded() {
    Guard guard;
    thrower();
}

extern "C" KEEP void catcher() {
    for (;;) {
        try {
            guarded();
        } catch (int) {
            sink++;
        }
    }
}

KEEP int main() {
    say_ready();
    catcher();
}
