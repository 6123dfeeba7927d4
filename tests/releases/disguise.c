/* Preloaded while fixtures are recorded, so that they don't name the machine. */
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int uname(struct utsname *name) {
    int r = (int)syscall(SYS_uname, name);
    memcpy(name->nodename, "web-1", sizeof "web-1");
    name->release[strspn(name->release, "0123456789.")] = '\0';
    return r;
}
