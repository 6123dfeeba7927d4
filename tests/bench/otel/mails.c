/* mails.py in C. Most of its time goes to the stripped libc. */
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/truth/programs/work.h"

#define COUNT 200

static char mails[COUNT][32];
static regex_t address;

static KEEP void render(void) {
    for (int i = 0; i < COUNT; i++)
        snprintf(mails[i], sizeof mails[i], "user%d@example.com", i * 7919 % 1000);
}

static KEEP int compare(const void *a, const void *b) {
    return strcmp(a, b);
}

static KEEP void rank(void) {
    qsort(mails, COUNT, sizeof mails[0], compare);
}

static KEEP void check(void) {
    for (int i = 0; i < COUNT; i++)
        sink += regexec(&address, mails[i], 0, NULL, 0);
}

static KEEP void serve(void) {
    render();
    rank();
    check();
}

int main(void) {
    if (regcomp(&address, "^[a-z0-9.]+@([a-z]+\\.)+[a-z]+$", REG_EXTENDED))
        return 1;
    for (char line[32]; fgets(line, sizeof line, stdin); say_ready())
        for (long rounds = strtol(line, NULL, 10); rounds > 0; rounds--)
            serve();
    return 0;
}
