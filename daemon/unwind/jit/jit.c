#include "daemon/unwind/jit/jit.h"

#include <sys/stat.h>

#include "common/base/clock.h"
#include "daemon/unwind/jit/perf_map.h"

#define MAP_BYTES_MAX (8 * MIB)
#define MAP_BYTES_MIN (256 * KIB) /* what a process still gets when all maps together are full */
#define ALL_MAPS_BYTES_MAX (64 * MIB)
#define NO_MAP_TRUST_NS (100 * NS_PER_MS)
#define GENERATED_CODE_TRUST_NS (5 * NS_PER_SEC) /* then other code may be in its place */
#define FILE_CODE_TRUST_NS NS_PER_MIN
#define VERDICTS_MAX 16384
#define ROUND_PROBES_MAX 1024

typedef struct Verdict {
    uint64_t key;
    uint64_t expires_ns;
    bool is_wanted;
    UnwindRule rule;
} Verdict;

typedef struct Question {
    Probe probe;
    uint32_t verdict;
    UnwindRule rule;
} Question;

typedef struct Questions {
    Question *items;
    size_t count, capacity;
} Questions;

/* The map stays open, so that its last lines can be read after the process has gone. */
typedef struct MapFile {
    int fd;
    PerfMapPosition position;
} MapFile;

struct Jit {
    Attachment attachment;
    Process *process;
    const Lookups *lookups;
    PerfMap map;
    MapFile file;
    uint64_t map_holds_until_ns;
    Table verdicts;
    Questions questions;
    bool wants_map, is_fetching, has_failed;
};

typedef struct Round {
    Job job;
    Jit *jit;
    Host *host;
    uint32_t pid;
    uint64_t born_wall_ns, started_ns;
    bool wants_map, replaces_map;
    MapFile file;
    PerfMap news;
    Questions questions;
} Round;

static size_t all_maps_bytes; /* of every process; only the event loop touches it */

static void jit_free(Attachment *attachment) {
    Jit *j = (Jit *)attachment;
    all_maps_bytes -= perf_map_bytes(&j->map);
    perf_map_done(&j->map);
    close_at(&j->file.fd);
    table_done(&j->verdicts);
    free(j->questions.items);
    free(j);
}

Jit *jit_of(Process *process, const Lookups *lookups) {
    Jit *j = (Jit *)process_attachment(process, jit_free);
    if (j || !(j = malloc(sizeof *j)))
        return j;
    *j = (Jit){
        .attachment.free = jit_free,
        .process = process,
        .lookups = lookups,
        .file.fd = -1,
        .map_holds_until_ns = lookups->host->open_jit_map ? 0 : UINT64_MAX,
        .verdicts = TABLE_KEYED(Verdict, expires_ns),
    };
    process_attach(process, &j->attachment);
    return j;
}

static size_t read_code(void *userdata, uint64_t address, void *out, size_t size) {
    ssize_t got = pread(*(const int *)userdata, out, size, (off_t)address);
    return MAX(got, 0);
}

static void read_map(Round *r) {
    struct stat st;
    if (r->file.fd < 0 || fstat(r->file.fd, &st) < 0 || st.st_nlink == 0) {
        int fd = r->host->open_jit_map(r->host, r->pid);
        if (fd >= 0) {
            close_at(&r->file.fd);
            r->file.fd = fd;
            if (!r->born_wall_ns && r->host->read_birth_wall_ns)
                r->born_wall_ns = r->host->read_birth_wall_ns(r->host, r->pid);
        }
    }
    if (r->file.fd < 0)
        return;
    int result = perf_map_read(r->file.fd, r->born_wall_ns, &r->file.position, &r->news);
    r->replaces_map = result != 0;
    if (result < 0)
        perf_map_done(&r->news);
}

static void round_run(Job *job) {
    Round *r = (Round *)job;
    r->started_ns = clock_now_ns();
    if (r->wants_map)
        read_map(r);
    AUTO_CLOSE int memory = r->questions.count ? r->host->open_memory(r->host, r->pid) : -1;
    for (size_t i = 0; memory >= 0 && i < r->questions.count; i++)
        r->questions.items[i].rule = probe_rule(r->questions.items[i].probe, read_code, &memory);
}

static void take_map(Jit *j, Round *r) {
    j->file = r->file;
    r->file.fd = -1;
    if (!r->wants_map)
        return;
    all_maps_bytes -= perf_map_bytes(&j->map);
    size_t room = ALL_MAPS_BYTES_MAX - MIN(all_maps_bytes, ALL_MAPS_BYTES_MAX - MAP_BYTES_MIN);
    if (r->replaces_map)
        perf_map_done(&j->map);
    if (perf_map_merge(&j->map, &r->news, r->started_ns, MIN(room, MAP_BYTES_MAX)) < 0)
        perf_map_done(&j->map);
    all_maps_bytes += perf_map_bytes(&j->map);
    j->map_holds_until_ns = r->started_ns + (j->file.fd < 0 ? NO_MAP_TRUST_NS : 0);
    if (!r->host->is_live)
        j->map_holds_until_ns = UINT64_MAX;
}

static void take_verdicts(Jit *j, const Round *r) {
    /* After an exec the memory is another program's. */
    bool is_its_own = !j->process->replaced_ns;
    for (const Question *q = r->questions.items; q < r->questions.items + r->questions.count; q++) {
        Verdict *v = table_row(&j->verdicts, q->verdict);
        v->rule = is_its_own ? q->rule : (UnwindRule){.kind = RULE_NONE};
        v->expires_ns =
            r->started_ns + (q->probe.is_generated ? GENERATED_CODE_TRUST_NS : FILE_CODE_TRUST_NS);
        v->is_wanted = false;
    }
}

static void round_done(Job *job, int result) {
    Round *r = (Round *)job;
    Jit *j = r->jit;
    const Lookups *lookups = j->lookups;
    j->is_fetching = false;
    j->has_failed = result < 0;
    if (result >= 0) {
        take_map(j, r);
        take_verdicts(j, r);
    }
    process_unref(j->process);
    lookups_answered(lookups, result);
}

static void round_release(Job *job) {
    Round *r = (Round *)job;
    close_at(&r->file.fd);
    perf_map_done(&r->news);
    free(r->questions.items);
    free(r);
}

void jit_fetch(Jit *j) {
    if (j->is_fetching || j->has_failed || (!j->wants_map && !j->questions.count))
        return;
    const Process *p = j->process;
    Host *host = j->lookups->host;
    Round *r = malloc(sizeof *r);
    if (r)
        *r = (Round){
            .job = {.run = round_run, .done = round_done, .release = round_release},
            .jit = j,
            .host = host,
            .pid = p->pid,
            .born_wall_ns =
                host->is_live && p->started_ns ? p->started_ns + clock_wall_offset_ns() : 0,
            .wants_map = j->wants_map,
            .file = j->file,
            .questions = j->questions,
        };
    if (!r || job_pool_submit(j->lookups->pool, &r->job) < 0) {
        free(r); /* the waiting samples ask again at the next answer to anything */
        return;
    }
    process_ref(j->process);
    j->is_fetching = true;
    j->wants_map = false;
    j->file.fd = -1;
    j->questions = (Questions){0};
}

bool jit_find_name(Jit *j, uint64_t address, uint64_t time_ns, JitName *ret) {
    *ret = (JitName){0};
    /* The address may have been given to other code just before the sample. */
    if (time_ns > j->map_holds_until_ns) {
        j->wants_map |= !j->is_fetching;
        return j->has_failed;
    }
    const PerfMapEntry *entry = perf_map_find(&j->map, address, time_ns);
    if (entry)
        *ret = (JitName){perf_map_name(&j->map, entry), entry->serial};
    return true;
}

bool jit_find_rule(Jit *j, Probe probe, uint64_t time_ns, UnwindRule *ret) {
    *ret = (UnwindRule){.kind = RULE_NONE};
    if (!j->lookups->host->open_memory || j->has_failed)
        return true;
    Questions *q = &j->questions;
    if (j->verdicts.count >= VERDICTS_MAX && !j->is_fetching && !q->count)
        table_done(&j->verdicts);
    uint32_t id;
    if (table_intern(&j->verdicts, &(Verdict){.key = probe.pc << 1 | probe.is_return}, &id) < 0)
        return true;
    Verdict *v = table_row(&j->verdicts, id);
    if (time_ns <= v->expires_ns) {
        *ret = v->rule;
        return true;
    }
    if (v->is_wanted || q->count >= ROUND_PROBES_MAX)
        return false;
    if (ARRAY_RESERVE(q->items, q->capacity, q->count + 1) < 0)
        return true;
    q->items[q->count++] = (Question){.probe = probe, .verdict = id};
    v->is_wanted = true;
    return false;
}
