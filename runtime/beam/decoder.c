/* Recognizes BEAM, and says what is at an address of its JIT code. */
#include <ctype.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "runtime/beam/frame.h"
#include "runtime/beam/layout.h"
#include "runtime/beam/modules.h"
#include "runtime/reader.h"

#define RELEASE_MARK "Erlang/OTP "
#define OLDEST_RELEASE 25
#define NEWEST_RELEASE 29
#define VIEW_TRUST_NS (5 * NS_PER_SEC) /* a module that is loaded again may look the same */

READER_SIGNATURE(beam_read);

static unsigned find_release(const ElfFile *file) {
    Cursor c = elf_file_section(file, ".rodata").bytes;
    for (const uint8_t *mark;
         cursor_left(&c) && (mark = memmem(c.data + c.position, cursor_left(&c), RELEASE_MARK,
                                           strlen(RELEASE_MARK)));) {
        cursor_seek(&c, mark - c.data + strlen(RELEASE_MARK));
        const char *text = cursor_string(&c);
        if (isdigit((uint8_t)*text))
            return (uint16_t)strtoul(text, NULL, 10);
    }
    return 0;
}

static bool detect(const Detection *d) {
    if (!detection_symbol(d, "enif_make_atom").st_value)
        return false;
    unsigned release = find_release(d->files[0]);
    snprintf(d->claim->version_text, sizeof d->claim->version_text, "%u", release);
    if (release < OLDEST_RELEASE || release > NEWEST_RELEASE || d->files[0]->arch != ARCH_X86_64)
        return detection_refuse(d, "perfd reads only OTP %d to %d, on x86-64", OLDEST_RELEASE,
                                NEWEST_RELEASE);

    BeamLayout *layout = d->layout;
    *layout = (BeamLayout){
        detection_symbol(d, "__jit_debug_descriptor").st_value,
        detection_symbol(d, "beam_normal_exit").st_value,
        detection_symbol(d, "erts_aligned_scheduler_data").st_value,
        detection_symbol(d, "erts_no_schedulers").st_value,
        detection_symbol(d, "erts_aligned_dirty_cpu_scheduler_data").st_value,
        detection_symbol(d, "erts_no_dirty_cpu_schedulers").st_value,
        detection_symbol(d, "erts_aligned_dirty_io_scheduler_data").st_value,
        release < 27 ? PROCESS_HEAP_BEFORE_27 : PROCESS_HEAP_FROM_27,
    };
    if (!layout->exit_address)
        return detection_refuse(d, "it is stripped: install its debug symbols");
    return layout->module_list || detection_refuse(d, "it was built without the JIT");
}

static Place describe(const Target *t, const Function *f, uint64_t pc, Visit visit) {
    if (text_equal(f->name, "global::process_main") ||
        text_equal(f->name, "erts_beamasm:normal_exit/0") ||
        text_equal(f->name, "erts_beamasm:continue_exit/0"))
        return (Place){.role = ROLE_ROOT};
    /* These two hold jumps to the shared fragments. */
    if (text_ends_with(f->name, "::codeHeader") || text_ends_with(f->name, "::codeFooter"))
        return (Place){{0, POINTER_IN_SP}, ROLE_HELPER};
    Place place = {.role = text_after(f->name, "global::") ? ROLE_HELPER : ROLE_FUNCTION};
    if (visit != VISIT_IN_FUNCTION)
        place.frame = beam_frame_at(t, f->start, f->end, MAX(pc, f->start));
    return place;
}

static int resolve_place(const Target *t, uint64_t address, Visit visit, Reply *reply) {
    uint64_t pc = address + (visit != VISIT_INTERRUPTED);
    Function f;
    if (!modules_find_function(t->state, t, address, &f) ||
        (visit != VISIT_INTERRUPTED && !beam_follows_call(t, pc)))
        return -ENOENT;
    Place place = describe(t, &f, pc, visit);
    place.module = f.module;
    place.loaded_by_ns = f.loaded_by_ns;
    buffer_append(&reply->data, &place, sizeof place);
    reply_add_frame(reply, &(RuntimeFrame){f.name, f.file, f.first_line, f.line, FRAME_JIT});
    reply->until_ns = UINT64_MAX;
    return 0;
}

/* While the newest module stays the same, none can have taken another's place. */
static int resolve_modules(const Target *t, uint64_t newest, Reply *reply) {
    const Modules *all = t->state;
    ModulesView view = {target_word(t, t->bias + ((const BeamLayout *)t->layout)->exit_address),
                        modules_loaded_by_ns(all, newest), all->change_count};
    memcpy(view.changes, all->changes, sizeof view.changes);
    buffer_append(&reply->data, &view, sizeof view);
    if (view.newest_loaded_by_ns && t->is_live)
        reply->until_ns += VIEW_TRUST_NS;
    return view.exit_address ? 0 : -EAGAIN;
}

static int resolve(Target *t, const RuntimeQuery *query, Cursor payload, Reply *reply) {
    (void)payload;
    if (!t->state && !(t->state = calloc(1, sizeof(Modules))))
        return -ENOMEM;
    if (!modules_update(t->state, t))
        return -ESRCH;
    return query->kind == QUERY_PLACE ? resolve_place(t, query->words[0], query->words[1], reply)
                                      : resolve_modules(t, query->words[0], reply);
}

static void free_state(void *modules) {
    modules_done(modules);
    free(modules);
}

const RuntimeDecoder beam_decoder = {
    .detect = detect, .resolve = resolve, .free_state = free_state, .read = beam_read};
