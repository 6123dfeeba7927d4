#include "daemon/source/hotplug.h"

#include <linux/filter.h>
#include <linux/netlink.h>
#include <sys/socket.h>

#include "common/base/text.h"
#include "common/base/units.h"

#define KERNEL_UEVENTS 1
#define ONLINE_PREFIX 0x6f6e6c69 /* "onli" */

static int on_uevent(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    (void)source, (void)events;
    char message[256] = "";
    struct sockaddr_nl sender = {0};
    socklen_t size = sizeof sender;
    if (recvfrom(fd, message, sizeof message - 1, 0, (struct sockaddr *)&sender, &size) < 0 ||
        sender.nl_pid != 0)
        return 0;
    const char *number = text_after(message, "online@/devices/system/cpu/cpu");
    uint64_t cpu;
    if (!number || parse_uint(number, CPUS_MAX - 1, &cpu) < 0)
        return 0;
    CpuSet replugged = {0};
    cpus_add(&replugged, cpu);
    live_reopen_cpus(userdata, &replugged);
    return 0;
}

int hotplug_watch(sd_event *loop, Live *live, sd_event_source **ret) {
    /* Other devices come and go all the time, and must not wake perfd. */
    struct sock_filter only_online[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ONLINE_PREFIX, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = {ARRAY_SIZE(only_online), only_online};
    struct sockaddr_nl address = {.nl_family = AF_NETLINK, .nl_groups = KERNEL_UEVENTS};
    AUTO_CLOSE int fd =
        socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return -errno;
    int r = sd_event_add_io(loop, ret, fd, EPOLLIN, on_uevent, live);
    if (r < 0)
        return r;
    take_fd(&fd);
    return sd_event_source_set_io_fd_own(*ret, true);
}
