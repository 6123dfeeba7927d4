/* Tells the builds of Perl apart. */
#include "runtime/decoder.h"
#include "runtime/perl/layout.h"
#include "runtime/reader.h"

#define OLDEST 32
#define NEWEST 44
#define FIRST_WITH_EXTRA_IN_BODY 36

/* In an interpreter. tests/runtimes/test_perl.py compares these with the headers. */
static const struct {
    uint16_t statement, stack;
} offsets[NEWEST + 1] = {
    [32] = {224, 240}, [34] = {208, 224}, [36] = {208, 224}, [38] = {208, 224},
    [40] = {208, 224}, [42] = {208, 224}, [44] = {208, 224},
};

static unsigned byte_named(const Detection *d, const char *name) {
    uint64_t address = detection_symbol(d, name).st_value;
    Cursor bytes = address ? detection_bytes(d, address) : (Cursor){0};
    return cursor_u8(&bytes);
}

static bool detect(const Detection *d) {
    if (!detection_symbol(d, perl_driver.chain->evaluator).st_value)
        return false;
    unsigned major = byte_named(d, "PL_revision"), minor = byte_named(d, "PL_version");
    snprintf(d->claim->version_text, sizeof d->claim->version_text, "%u.%u.%u", major, minor,
             byte_named(d, "PL_subversion"));
    if (major != 5 || minor > NEWEST || !offsets[minor].stack)
        return detection_refuse(d, "perfd reads only the stable Perls from 5.%d to 5.%d", OLDEST,
                                NEWEST);
    if (detection_symbol(d, "Perl_pad_sv").st_value)
        return detection_refuse(d, "perfd cannot read a build with DEBUGGING");

    PerlLayout *l = d->layout;
    l->has_extra_in_body = minor >= FIRST_WITH_EXTRA_IN_BODY;
    l->statement = detection_symbol(d, "PL_curcop").st_value;
    l->stack = detection_symbol(d, "PL_curstackinfo").st_value;
    if (l->statement && l->stack)
        return true;
    l->statement = offsets[minor].statement;
    l->stack = offsets[minor].stack;
    l->thread_key = detection_symbol(d, "PL_thr_key").st_value;
    if (!detection_has_known_threads(d))
        return detection_refuse(d, "perfd reads a Perl with threads only on x86-64 with glibc");
    return l->thread_key ||
           detection_refuse(d, "perfd cannot read a build with MULTIPLICITY but no threads");
}

READER_SIGNATURE(perl_read);

const RuntimeDecoder perl_decoder = {
    .detect = detect, .resolve = resolve_named_frame, .read = perl_read};
