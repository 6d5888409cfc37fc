/* Decides which driver calls are worth an event. It judges nothing. */
#include "observe.h"

#include <errno.h>
#include <stdlib.h>

#include "record.h"

/* Reading a stack is slow next to a driver call, and a module may do real work at import. */
enum { IMPORT_STACK_BUDGET = 20000, SEEN_SLOTS = 4096, NOT_READY = 600 };

static const char *const EFFECT_NAMES[] = {"query", "initialise", "use"};

static atomic_uint epoch = 1;
static atomic_bool started;
static atomic_uint import_stacks;
static _Atomic uint64_t seen[SEEN_SLOTS];
static _Thread_local bool inside_init;

void observe_next_epoch(void) { epoch++; }

/* Before the driver starts, a call that needs it is only a harmless way to ask whether it has. */
static bool matters(const struct site *site) {
    return journal_is_open() && (site->effect != EFFECT_USE || started);
}

/* Frees the stack. */
static void write_unless_repeated(const struct site *site, struct stack stack, unsigned now) {
    struct event event;
    uint64_t hash = hash_text((uintptr_t)site ^ (uint64_t)now << 48, stack.json ? stack.json : "");
    if (seen[hash % SEEN_SLOTS] == hash || !event_begin(&event, "call")) {
        free(stack.json);
        return;
    }
    event_string(&event, "name", site->name);
    event_string(&event, "effect", EFFECT_NAMES[site->effect]);
    if (site->commits) fputs(",\"commits\":true", event.out);
    event_write_with(&event, stack);
    seen[hash % SEEN_SLOTS] = hash;
}

/* During imports every distinct stack is recorded, since each may be one more culprit.
 * Outside them, a function's first call in an epoch says all that there is to say. */
static void record_call(struct site *site, unsigned now) {
    struct stack stack = stack_capture();
    if (stack.ours && site->effect == EFFECT_USE) {
        free(stack.json);
        return;
    }
    unsigned stacks_read = stack.importing ? ++import_stacks : 0;
    if (stacks_read == IMPORT_STACK_BUDGET) observe_gap("budget", site->name);
    write_unless_repeated(site, stack, now);
    if (site->effect == EFFECT_INITIALISE) started = true;
    /* Last, because another thread may then go straight on to fork, or to end the process. */
    if (!stack.importing || stacks_read >= IMPORT_STACK_BUDGET) site->settled_epoch = now;
}

void observe_call(struct site *site) {
    unsigned now = epoch;
    if (site->settled_epoch == now || !matters(site)) return;
    int saved_errno = errno;
    record_call(site, now);
    errno = saved_errno;
}

int observe_result(struct site *site, int code) {
    if (code == 0 || code == NOT_READY || site->effect == EFFECT_QUERY || !matters(site))
        return code;
    struct event event;
    unsigned now = epoch;
    if (site->failed_epoch == now) return code;
    struct stack stack = stack_capture();
    if ((stack.ours && site->effect == EFFECT_USE) || !event_begin(&event, "failure")) {
        free(stack.json);
        return code;
    }
    event_string(&event, "name", site->name);
    fprintf(event.out, ",\"code\":%d", code);
    event_write_with(&event, stack);
    site->failed_epoch = now;
    return code;
}

void observe_context(int device, bool named) {
    struct event event;
    if (!journal_is_open() || !event_begin(&event, "context")) return;
    fprintf(event.out, ",\"device\":%d,\"named\":%s", device, named ? "true" : "false");
    event_write_with(&event, stack_capture());
}

void observe_nvml(const char *kind, int gpu) {
    if (!journal_is_open()) return;
    struct event event;
    struct stack stack = stack_capture();
    uint64_t hash = hash_text(hash_text((uint64_t)epoch << 48 ^ gpu, kind), stack.json ?: "");
    if (seen[hash % SEEN_SLOTS] == hash || !event_begin(&event, "nvml")) return free(stack.json);
    event_string(&event, "kind", kind);
    fprintf(event.out, ",\"device\":%d", gpu);
    event_write_with(&event, stack);
    seen[hash % SEEN_SLOTS] = hash;
}

void observe_gap(const char *kind, const char *name) {
    struct event event;
    if (!journal_is_open()) return;
    struct stack stack = stack_capture();
    /* Once for each stack, since each test that meets a gap must be told. */
    uint64_t hash = hash_text(hash_text(hash_text(0, kind), name), stack.json ?: "");
    if (seen[hash % SEEN_SLOTS] == hash || !event_begin(&event, "gap")) return free(stack.json);
    event_string(&event, "kind", kind);
    event_string(&event, "name", name);
    event_write_with(&event, stack);
    seen[hash % SEEN_SLOTS] = hash;
}

void observe_inside_init(bool inside) { inside_init = inside; }

/* NVIDIA's driver calls this during cuInit, as CUDA_INJECTION64_PATH asks. It catches a program
 * that went round the hook, by loading the driver from its full path for instance. */
EXPORT int InitializeInjection(void) {
    static struct site site = {.name = "cuInit", .effect = EFFECT_INITIALISE};
    if (!inside_init) {
        observe_call(&site);
        observe_gap("bypass", site.name);
    }
    return 1;
}
