/* Loads a BPF program that counts for a while, and runs it for ever. */
#include <linux/bpf.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>

#include "work.h"

#define STEPS 4000

static KEEP void run(int program) {
    char packet[64] = {0};
    union bpf_attr test;
    memset(&test, 0, sizeof test);
    test.test.prog_fd = program;
    test.test.data_in = (uintptr_t)packet;
    test.test.data_size_in = sizeof packet;
    test.test.repeat = 1000;
    while (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &test, sizeof test) == 0)
        test.test.data_size_out = 0;
}

KEEP int main(void) {
    static struct bpf_insn code[STEPS] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}};
    for (int i = 1; i < STEPS - 1; i++)
        code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 7};
    code[STEPS - 1].code = BPF_JMP | BPF_EXIT;

    union bpf_attr load;
    memset(&load, 0, sizeof load);
    load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
    load.insns = (uintptr_t)code;
    load.insn_cnt = STEPS;
    load.license = (uintptr_t) "GPL";
    memcpy(load.prog_name, "counting", sizeof "counting");
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    if (program < 0)
        return 1;
    say_ready();
    run(program);
    return 1;
}
