/* Counts every slab allocation by call site, takes the stack of as many as the budget allows, and
 * reports when those are freed, by whomever. Both programs return 1, since 0 would hide the
 * tracepoint from its other users. */
#include "daemon/capture/bpf/program.h"

#define ZERO_SIZE_POINTER 16
#define PAUSE_NS 50000000
#define BURST_SHARE 32 /* one sample stands for at most this part of its burst, */
#define HITS_MAX 1024  /* and for this many, while the budget lasts */

/* The IDs of sampled objects, by address. perfd sets its size. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, __u64);
    __type(value, __u64);
} table SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_HASH);
    __uint(max_entries, 4096);
    __type(key, __u64);
    __type(value, SlabSite);
} sites SEC(".maps");

static __always_inline __u64 read_field(void *context, unsigned field) {
    __u64 value = 0;
    __u8 offset = bpf_get_attach_cookie(context) >> (8 * field);
    bpf_probe_read_kernel(&value, sizeof value, (char *)context + offset);
    return value;
}

static __always_inline SlabSite *find_site(__u64 call_site) {
    SlabSite *site = bpf_map_lookup_elem(&sites, &call_site), empty = {0};
    if (site)
        return site;
    bpf_map_update_elem(&sites, &call_site, &empty, BPF_NOEXIST);
    return bpf_map_lookup_elem(&sites, &call_site);
}

static __always_inline void release(__u64 pointer) {
    __u64 *id = bpf_map_lookup_elem(&table, &pointer);
    if (!id)
        return;
    SlabRelease message = {*id, bpf_get_smp_processor_id()};
    bpf_map_delete_elem(&table, &pointer);
    send_message(&message, sizeof message);
}

SEC("tracepoint")
int perfd_allocate(void *context) {
    __u64 now_ns = bpf_ktime_get_ns();
    Identity who;
    if (now_ns < controls.start_ns || has_ended(now_ns) ||
        !identify(bpf_get_current_task_btf(), &who))
        return 1;
    __u64 pointer = read_field(context, SLAB_POINTER);
    __u64 call_site = read_field(context, SLAB_CALL_SITE);
    if (pointer <= ZERO_SIZE_POINTER)
        return 1;
    release(pointer); /* if its last free was missed */
    SlabSite *site = find_site(call_site);
    if (!site) {
        __sync_fetch_and_add(&controls.lost, 1);
        return 1;
    }
    site->who = who;
    site->hits++;
    site->requested += read_field(context, SLAB_REQUESTED);
    site->allocated += read_field(context, SLAB_ALLOCATED);
    site->burst = now_ns - site->last_ns > PAUSE_NS ? 1 : site->burst + 1;
    site->last_ns = now_ns;

    SlabReport report = {make_id(now_ns), call_site, site->hits, site->requested, site->allocated};
    bool is_needed = site->hits > site->burst / BURST_SHARE || site->hits >= HITS_MAX;
    if (!take_stack(context, now_ns, is_needed, &report, sizeof report))
        return 1;
    site->hits = site->requested = site->allocated = 0;
    site->sampled_id = report.id;

    if (bpf_map_update_elem(&table, &pointer, &report.id, BPF_ANY) < 0)
        __sync_fetch_and_add(&controls.lost, 1);
    return 1;
}

SEC("tracepoint")
int perfd_free(void *context) {
    if (!has_ended(bpf_ktime_get_ns()))
        release(read_field(context, SLAB_POINTER));
    return 1;
}
