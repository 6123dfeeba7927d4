/* The running kernel's build ID, modules and BPF programs. */
#include "daemon/host/host_live.h"

#include <linux/bpf.h>
#include <sys/syscall.h>

#include "common/base/text.h"
#include "daemon/host/kernel_files.h"

#define BPF_FUNCTIONS_MAX 256

const char *live_find_build_id(Host *h, const char *path) {
    (void)h;
    static BuildId build_id;
    static bool was_read;
    if (!text_equal(path, "[kernel.kallsyms]"))
        return NULL;
    if (!was_read)
        build_id = kernel_read_build_id(KERNEL_NOTES);
    was_read = true;
    return build_id.hex;
}

static void read_bpf_program(uint32_t id, HostExtentFound *found, void *userdata) {
    union bpf_attr request;
    memset(&request, 0, sizeof request);
    request.prog_id = id;
    AUTO_CLOSE int fd = syscall(SYS_bpf, BPF_PROG_GET_FD_BY_ID, &request, sizeof request);

    uint64_t starts[BPF_FUNCTIONS_MAX] = {0};
    uint32_t sizes[BPF_FUNCTIONS_MAX] = {0};
    struct bpf_prog_info info;
    memset(&info, 0, sizeof info);
    info.nr_jited_ksyms = info.nr_jited_func_lens = BPF_FUNCTIONS_MAX;
    info.jited_ksyms = (uintptr_t)starts;
    info.jited_func_lens = (uintptr_t)sizes;
    request.info.bpf_fd = fd;
    request.info.info_len = sizeof info;
    request.info.info = (uintptr_t)&info;
    if (fd < 0 || syscall(SYS_bpf, BPF_OBJ_GET_INFO_BY_FD, &request, sizeof request) < 0)
        return;

    char tag[2 * BPF_TAG_SIZE + 1];
    text_hex(tag, info.tag, BPF_TAG_SIZE);
    for (size_t i = 0; i < BPF_FUNCTIONS_MAX && starts[i]; i++) {
        KernelExtent extent;
        memset(&extent, 0, sizeof extent);
        extent.start = starts[i];
        extent.size = sizes[i];
        snprintf(extent.name, sizeof extent.name, "bpf_prog_%s%s%.16s", tag, *info.name ? "_" : "",
                 info.name);
        found(userdata, &extent);
    }
}

int live_read_kernel_extents(Host *h, HostExtentFound *found, void *userdata) {
    (void)h;
    kernel_read_modules(found, userdata);
    union bpf_attr request;
    memset(&request, 0, sizeof request);
    while (syscall(SYS_bpf, BPF_PROG_GET_NEXT_ID, &request, sizeof request) == 0) {
        request.start_id = request.next_id;
        read_bpf_program(request.start_id, found, userdata);
    }
    return 0;
}
