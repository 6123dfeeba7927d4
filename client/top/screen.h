/* The screen of `top`, in ncurses. There is one. */
#pragma once

#include "client/top/drill.h"

typedef enum Key {
    PRESS_NOTHING,
    PRESS_OTHER, /* or the window changed its size */
    PRESS_UP,
    PRESS_DOWN,
    PRESS_PAGE_UP,
    PRESS_PAGE_DOWN,
    PRESS_ENTER,
    PRESS_BACK,
    PRESS_PAUSE,
    PRESS_SUM,
    PRESS_QUIT,
} Key;

/* Logs its errors. */
int screen_open(void);
void screen_close(void);

/* Does not wait. */
Key screen_key(void);

size_t screen_page_rows(void);

/* `mode` is a word for the heading, or "". */
int screen_draw(const Drill *d, size_t cursor, const char *mode);
