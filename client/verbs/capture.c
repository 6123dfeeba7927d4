#include <inttypes.h>
#include <signal.h>
#include <sys/stat.h>

#include "client/cli/command.h"
#include "client/verbs/pipeline.h"
#include "client/verbs/verbs.h"
#include "common/base/text.h"
#include "common/profile/memory.h"
#include "common/protocol/capture_client.h"
#include "common/protocol/varlink.h"

static volatile uint64_t interrupted_ns;

/* The first signal ends the capture. A later one gives up, but timeout(1) sends two at once. */
static void on_interrupt(int signal_number) {
    if (!interrupted_ns)
        interrupted_ns = clock_now_ns();
    else if (clock_now_ns() - interrupted_ns > NS_PER_SEC)
        output_abandon(signal_number);
}

static void catch_interrupts(int flags) {
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = flags};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

typedef struct Recording {
    Window window;
    uint64_t sample_count;
} Recording;

static void note_batch(Recording *recording, const Batch *batch) {
    recording->window = window_hull(recording->window, batch_window(batch));
    for (size_t i = 0; i < batch->sample_count; i++)
        recording->sample_count += batch->samples[i].count;
}

static void show_progress(const Options *o, const Recording *recording) {
    uint64_t duration_ns = o->capture.duration_ns ? o->capture.duration_ns : 10 * NS_PER_SEC;
    if (!o->command) /* a command writes to the terminal itself */
        progress_show("Capturing: %.1fs of %s, %" PRIu64 " samples. Ctrl-C ends it early.",
                      (double)window_length_ns(recording->window) / NS_PER_SEC,
                      format_duration(duration_ns).text, recording->sample_count);
}

/* Failed samples hold raw stack memory, so only the owner may read the file. */
static int open_failed_samples(const char *path, AtomicFile *ret) {
    mode_t mask = umask(0077);
    int r = atomic_file_open(ret, path);
    umask(mask);
    if (r >= 0 && ret->temporary && fchmod(fileno(ret->stream), 0600) < 0)
        r = -errno;
    return r < 0 ? log_errno(r, "Cannot write %s", path) : 0;
}

/* Writes the batches to `spool` until the capture ends, or breaks off with something to show. */
static int record(const Options *o, CaptureClient *client, FILE *spool, Recording *recording) {
    AUTO(snapshot_writer_free_at) SnapshotWriter *writer = NULL;
    int r = snapshot_writer_new(spool, capture_client_origin(client), &writer);
    for (bool is_stopping = false; r >= 0;) {
        Problem problem;
        if (interrupted_ns && !is_stopping) {
            is_stopping = true;
            capture_client_stop(client, &problem); /* it may have ended already */
        }
        const Profile *profile;
        const Batch *batch;
        int got = capture_client_next(client, &profile, &batch, &problem);
        if (got == -EINTR)
            continue;
        if (got <= 0)
            progress_clear();
        if (got < 0 && !recording->sample_count)
            return log_error(got, "%s", problem.text);
        if (got < 0)
            log_warning("The capture broke off, and this is its first part: %s", problem.text);
        if (got <= 0)
            break;
        note_batch(recording, batch);
        show_progress(o, recording);
        r = snapshot_writer_add(writer, profile, batch);
    }
    if (r >= 0)
        r = snapshot_writer_finish(writer);
    return r < 0 ? log_errno(r, "Cannot keep the capture") : 0;
}

static void explain_end(const Options *o, const char *ended, const Recording *recording) {
    ShortText length = format_duration(window_length_ns(recording->window));
    if (text_equal(ended, "exited") && !o->command)
        log_info("The target exited after %s", length.text);
    else if (text_equal(ended, "shutdown"))
        log_warning("perfd stopped after %s of the capture", length.text);
    else if (text_equal(ended, "size"))
        log_warning("The capture reached its size limit after %s", length.text);
    else if (text_equal(ended, "time") && o->command && !o->capture.duration_ns)
        log_warning("The capture reached its time limit after %s", length.text);
}

static int start(Options *o, pid_t follow_pid, CaptureClient **ret) {
    CaptureRequest request = o->capture;
    request.selector = o->sides[0].selector;
    request.follow_pid = follow_pid;
    request.keep_failed = o->keep_failed;
    if (o->event && strlen(o->event) >= sizeof request.event)
        return usage_error("--event: The name is too long");
    snprintf(request.event, sizeof request.event, "%s", o->event ? o->event : "");
    Problem problem;
    int r = capture_client_start(o->socket, &request, ret, &problem);
    return r < 0 ? log_error(r, "%s", problem.text) : 0;
}

/* The history up to the capture, and then the capture. Both keep times in milliseconds, so they
 * are joined at a whole one. */
static int add_time_before(Input *input, const Recording *recording) {
    uint64_t joint_ns = (recording->window.since / NS_PER_MS + 1) * NS_PER_MS;
    input->window.since = joint_ns - MIN(joint_ns, input->options->before_ns);
    input->is_selected = false;
    input->history.clip = (Window){input->window.since, joint_ns};
    int r = input_add_daemon(input);
    input->history.clip = (Window){joint_ns, UINT64_MAX};
    return r;
}

static int use_history_alone(Input *input, int error, const Problem *why) {
    uint64_t now_ns = input->options->now_wall_ns;
    input->window = (Window){now_ns - MIN(now_ns, input->options->before_ns), now_ns};
    input->is_selected = false;
    int r = input_add_daemons_files(input, error, why);
    if (r >= 0)
        log_warning("There is no capture, only the time before it");
    return r;
}

static int capture(Options *o, const Pipeline *pipeline, Input *input) {
    Problem problem;
    int error = o->before_ns ? varlink_ping(o->socket, &problem) : 0;
    if (error < 0)
        return use_history_alone(input, error, &problem);

    AUTO(command_done) Command command = {0};
    AUTO(capture_client_free_at) CaptureClient *client = NULL;
    AUTO_FCLOSE FILE *spool = NULL;
    AUTO(atomic_file_done) AtomicFile failed = {0};
    Recording recording = {.window = WINDOW_NONE};
    bool is_for_a_program =
        pipeline->output.stream == stdout && !(pipeline->format->flags & FORMAT_FOR_PEOPLE);

    int r = input_spool_new(&spool);
    if (r >= 0 && o->keep_failed)
        r = open_failed_samples(o->keep_failed, &failed);
    if (r >= 0 && o->command)
        r = command_hold(&command, o->command, is_for_a_program);
    if (r >= 0)
        r = start(o, command.pid, &client);
    if (r >= 0)
        capture_client_keep_failed(client, failed.stream);
    catch_interrupts(0);
    if (r >= 0 && o->command)
        r = command_release(&command);
    if (r >= 0)
        r = record(o, client, spool, &recording);
    if (r < 0)
        return r;
    catch_interrupts(SA_RESTART);
    if (failed.stream && (r = atomic_file_commit(&failed)) < 0)
        return log_errno(r, "Cannot write %s", o->keep_failed);

    const char *ended = capture_client_ended(client);
    explain_end(o, ended, &recording);
    command_finish(&command, text_equal(ended, "exited"));
    if (o->before_ns && add_time_before(input, &recording) < 0)
        log_warning("The time before the capture is missing");
    return input_add_spool(input, "the capture", spool);
}

static int check_flags(const Options *o) {
    bool has_waits = o->capture.off_cpu || o->capture.wall;
    bool is_kmem = o->event && text_equal(o->event, "kmem");
    if (o->memory && (o->event || has_waits || o->capture.period || o->before_ns))
        return usage_error("--memory goes with none of --event, --period, --off-cpu, --wall and "
                           "--before. For the past, use perfctl report --memory");
    if (o->capture.frequency_hz && o->capture.period)
        return usage_error("Give --frequency or --period, not both");
    if (has_waits && (o->event || o->capture.period))
        return usage_error("--off-cpu and --wall go with neither --event nor --period");
    if (o->command && o->before_ns)
        return usage_error("--before does not go with a command, which has no past");
    if (o->before_ns && is_kmem)
        return usage_error("--before reads history, which has no allocations");
    if (is_kmem && (o->capture.frequency_hz || o->capture.period))
        return usage_error("--event kmem counts every allocation: omit --frequency and --period");
    if (o->capture.off_cpu && !o->capture.wall && o->capture.frequency_hz)
        return usage_error("--off-cpu times every wait: omit --frequency, or use --wall");
    return 0;
}

int verb_capture(Options *o) {
    int r = check_flags(o);
    if (r < 0)
        return r;
    if (o->memory)
        o->event = GROWTH_EVENT;
    AUTO(pipeline_done) Pipeline pipeline = {0};
    AUTO(input_done) Input input = {
        .options = o, .window = WINDOW_ALL, .selector = &o->sides[0].selector, .is_selected = true};
    r = pipeline_open(&pipeline, o);
    if (r >= 0)
        r = capture(o, &pipeline, &input);
    if (!options_want_waits(o))
        pipeline.event = NULL; /* perfd gave what was asked for, maybe under other names */
    return r < 0 ? r : pipeline_run(&pipeline, &input, 1);
}
