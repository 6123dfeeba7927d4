/* A tiny library whose functions call each other as a path says, with frames of several sizes. */
#include <stdint.h>

typedef struct Path {
    const uint8_t *steps; /* the number of each function to call, ended by 0 */
    void (*leaf)(void);
} Path;

static void (*const *table(void))(Path);

#define STEP(name, bytes)                                                                          \
    __attribute__((noinline)) static void name(Path p) {                                           \
        volatile char frame[bytes];                                                                \
        frame[0] = 0;                                                                              \
        if (*p.steps)                                                                              \
            table()[*p.steps - 1]((Path){p.steps + 1, p.leaf});                                    \
        else                                                                                       \
            p.leaf();                                                                              \
        frame[0]++;                                                                                \
    }

STEP(step_1, 8)
STEP(step_2, 24)
STEP(step_3, 40)
STEP(step_4, 72)
STEP(step_5, 104)
STEP(step_6, 136)
STEP(step_7, 264)
STEP(step_8, 520)

static void (*const *table(void))(Path) {
    static void (*const steps[])(Path) = {step_1, step_2, step_3, step_4,
                                          step_5, step_6, step_7, step_8};
    return steps;
}

void follow(const uint8_t *steps, void (*leaf)(void));
void follow(const uint8_t *steps, void (*leaf)(void)) {
    step_1((Path){steps, leaf});
}
