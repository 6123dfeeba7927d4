#include "daemon/index/module.h"

#include "common/base/clock.h"
#include "common/base/text.h"

/* A worker may have failed for a passing reason, such as the OOM killer. A file that is still
 * sampled is tried again after 5 s, 20 s and so on, up to about a day. */
#define RETRY_AFTER_NS (5 * NS_PER_SEC)
#define RETRY_STEPS_MAX 7
/* The looks for a debug file get further apart. */
#define LOOK_PAUSE_MIN_NS (2 * NS_PER_SEC)
#define LOOK_PAUSE_MAX_NS (30 * NS_PER_SEC)
#define FILE_TIME_STEP_NS (20 * NS_PER_MS) /* files' times come from a coarse clock */

/* Most small programs that have just been made, as by configure, end before any sample. They are
 * indexed only at one. */
#define FRESH_NS NS_PER_MIN
#define FRESH_BYTES_MAX (4 * MIB)

static void unlink_module(Module *m) {
    if (!m->modules)
        return;
    quota_return_room(indexer_quota(m->modules->indexer), m->owner, m->room);
    LIST_REMOVE(m, link);
    m->modules = NULL;
}

static void module_free(void *module) {
    Module *m = module;
    unlink_module(m);
    index_unref(m->index);
    free(m->problem);
    free(m);
}

/* A recording pads or cuts build IDs to 20 bytes. */
static bool build_ids_match(const char *recorded, const char *found) {
    size_t shared = MIN(strlen(recorded), strlen(found));
    return shared > 0 && strncmp(recorded, found, shared) == 0 &&
           !recorded[shared + strspn(recorded + shared, "0")];
}

static void on_indexed(void *userdata, Index *index, const char *problem) {
    Module *m = userdata;
    Modules *all = m->modules;
    m->request = NULL;
    if (index && *m->file->build_id &&
        !build_ids_match(m->file->build_id, index_info(index)->build_id)) {
        index_unref(TAKE(index));
        problem = "its build ID is not the recorded one";
    }
    if (index && !quota_take_room(indexer_quota(all->indexer), m->owner, index_room(index))) {
        index_unref(TAKE(index));
        problem = "too many of its owner's binaries are in use";
    }
    m->index = index;
    m->room = index ? index_room(index) : 0;
    m->was_unwanted = !index && !problem;
    if (!index && problem) {
        m->problem = strdup(problem);
        m->is_no_binary = text_equal(problem, INDEX_PROBLEM_NOT_ELF);
        uint64_t pause_ns = RETRY_AFTER_NS << 2 * MIN(m->file->retries, RETRY_STEPS_MAX);
        m->file->retry_ns = m->is_no_binary ? 0 : clock_now_ns() + pause_ns;
        log_debug("No index for %s: %s", m->file->path, problem);
    }
    binary_file_unref(m->file);
    all->progress(all->userdata);
}

void modules_add(Modules *all, BinaryFile *file) {
    Module *m = malloc(sizeof *m);
    if (!m)
        return;
    *m = (Module){.file = file,
                  .modules = all,
                  .indexed_wall_ns = clock_wall_ns() - FILE_TIME_STEP_NS,
                  .next_look_ns = clock_now_ns() + LOOK_PAUSE_MIN_NS,
                  .look_pause_ns = LOOK_PAUSE_MIN_NS};
    m->owner = owner_of(file->uid, file->stamp.device);
    LIST_INSERT_HEAD(&all->list, m, link);
    file->module = m;
    file->free_module = module_free;

    bool is_fresh = indexer_quota(all->indexer) && file->stamp.modified_wall_ns &&
                    file->stamp.size <= FRESH_BYTES_MAX &&
                    file->stamp.changed_wall_ns + FRESH_NS > clock_wall_ns();
    int r = indexer_submit(all->indexer, take_fd(&file->fd), take_fd(&file->root_fd), file->path,
                           m->owner, &file->stamp, is_fresh, on_indexed, m, &m->request);
    if (r >= 0)
        binary_file_ref(file);
    else
        file->wants_reopening = true;
}

static void on_debug_files(void *userdata, uint64_t changed_wall_ns) {
    Module *m = userdata;
    m->look_pause_ns = MIN(m->look_pause_ns * 5 / 4, LOOK_PAUSE_MAX_NS);
    m->next_look_ns = clock_now_ns() + m->look_pause_ns;
    if (changed_wall_ns > m->indexed_wall_ns && changed_wall_ns <= clock_wall_ns())
        m->file->retry_ns = clock_now_ns();
    binary_file_unref(m->file);
}

void module_note_nameless(Module *m, uint32_t pid, uint64_t time_ns) {
    /* Only a live machine has a quota. */
    if (!m || time_ns < m->next_look_ns || !m->index || !m->modules ||
        !indexer_quota(m->modules->indexer))
        return;
    m->next_look_ns = time_ns + LOOK_PAUSE_MAX_NS;
    if (indexer_look_for_debug_files(m->modules->indexer, m->index, m->file->path, pid, m->owner,
                                     on_debug_files, m) >= 0)
        binary_file_ref(m->file);
}

int mapping_find_file(Mapping *m, Tracker *tracker, const SampleContext *context) {
    while (mapping_recall_file(m) && mapping_module(m) && mapping_module(m)->was_unwanted)
        mapping_forget_file(m);
    return tracker_find_file(tracker, context, m);
}

void module_hurry(const Module *m) {
    if (m && m->request)
        indexer_hurry(m->modules->indexer, m->request);
}

void modules_done(Modules *all) {
    for (Module *m; (m = LIST_FIRST(&all->list));) {
        unlink_module(m);
        if (TAKE(m->request))
            binary_file_unref(m->file);
    }
}

void modules_release_pages(const Modules *all) {
    for (const Module *m = LIST_FIRST(&all->list); m; m = LIST_NEXT(m, link))
        if (m->index)
            index_release_pages(m->index);
}
