/* Notes writes to the device and rank variables, whichever language makes them. */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "observe.h"
#include "record.h"

enum { MAX_WATCHED = 64 };

static const char *watched[MAX_WATCHED];
static size_t watched_count;

void environ_watch(const char *names) {
    char *rest = names ? strdup(names) : NULL;
    while (rest && watched_count < MAX_WATCHED) watched[watched_count++] = strsep(&rest, ",");
}

void environ_describe(struct event *event) {
    const char *separator = "";
    fputs(",\"environ\":{", event->out);
    for (size_t i = 0; i < watched_count; i++) {
        const char *value = getenv(watched[i]);
        if (!value) continue;
        fprintf(event->out, "%s\"%s\":", separator, watched[i]);
        json_string(event->out, value);
        separator = ",";
    }
    fputc('}', event->out);
}

static void record_write(const char *name) {
    struct event event;
    if (!event_begin(&event, "environ")) return;
    event_string(&event, "name", name);
    event_string(&event, "value", getenv(name));
    event_write_with(&event, stack_capture());
    /* No sooner, or another thread's one recorded call could come before the write. */
    observe_next_epoch();
}

/* `entry` is NAME or NAME=value, or NULL for all of them. Passes `status` through. */
static int note(int status, const char *entry) {
    if (status != 0) return status;
    int saved_errno = errno;
    size_t length = entry ? strcspn(entry, "=") : 0;
    for (size_t i = 0; i < watched_count; i++)
        if (!entry || (strncmp(entry, watched[i], length) == 0 && watched[i][length] == '\0'))
            record_write(watched[i]);
    errno = saved_errno;
    return status;
}

EXPORT int setenv(const char *name, const char *value, int overwrite) {
    return note(NEXT(setenv)(name, value, overwrite), name);
}

EXPORT int unsetenv(const char *name) { return note(NEXT(unsetenv)(name), name); }

EXPORT int putenv(char *entry) { return note(NEXT(putenv)(entry), entry); }

EXPORT int clearenv(void) { return note(NEXT(clearenv)(), NULL); }
