/* Appends events to this process's file, which the Python recorder shares. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "record.h"

static char path[PATH_MAX];
static char seal[PATH_MAX];

/* For a process that cannot reach the folder, as after setuid or chroot. The launcher listens at
 * an abstract address that is named after the seal. */
static void tell_launcher(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "dormant-%.64s", basename(seal));
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address.sun_path + 1);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0) return;
    sendto(fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, (struct sockaddr *)&address, size);
    close(fd);
}

/* Removing a file works on a full disk too, so that is how a loss is reported. */
static void report_loss(const struct event *event) {
    bool bears_on_device = strcmp(event->kind, "start") != 0 && strcmp(event->kind, "environ") != 0;
    if (unlink(seal) != 0 && bears_on_device) tell_launcher();
}

/* With the pid, this names a process for good: exec keeps it, and a reused pid does not. */
static unsigned long long start_ticks(void) {
    char stat[1024] = "";
    int fd = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0;
    ssize_t length = read(fd, stat, sizeof stat - 1);
    close(fd);
    const char *field = length > 0 ? strrchr(stat, ')') : NULL;
    for (int number = 2; field && number < 22; number++) field = strchr(field + 1, ' ');
    return field ? strtoull(field, NULL, 10) : 0;
}

bool journal_open(const char *prefix) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    snprintf(seal, sizeof seal, "%s.intact", prefix);
    int length =
        snprintf(path, sizeof path, "%s.%s.%d.%llu.jsonl", prefix, host, getpid(), start_ticks());
    if (length >= (int)sizeof path) {
        path[0] = '\0';
        unlink(seal);
    }
    return journal_is_open();
}

bool journal_is_open(void) { return path[0] != '\0'; }

uint64_t journal_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

void json_string(FILE *out, const char *value) {
    if (!value) {
        fputs("null", out);
        return;
    }
    fputc('"', out);
    for (const unsigned char *byte = (const unsigned char *)value; *byte; byte++) {
        if (*byte < ' ' || *byte == '"' || *byte == '\\') fprintf(out, "\\u%04x", *byte);
        else fputc(*byte, out);
    }
    fputc('"', out);
}

bool event_begin(struct event *event, const char *kind) {
    *event = (struct event){.kind = kind};
    event->out = open_memstream(&event->text, &event->size);
    if (!event->out) {
        report_loss(event);
        return false;
    }
    fprintf(event->out, "{\"event\":\"%s\",\"level\":\"native\",\"time\":%" PRIu64, kind,
            journal_now());
    fprintf(event->out, ",\"thread\":%" PRIuPTR, (uintptr_t)pthread_self());
    return true;
}

void event_string(struct event *event, const char *key, const char *value) {
    fprintf(event->out, ",\"%s\":", key);
    json_string(event->out, value);
}

/* Writing past the program's limit on file sizes would kill it with SIGXFSZ. */
static bool fits(int fd, size_t size) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return true;
    return (rlim_t)lseek(fd, 0, SEEK_END) + size <= limit.rlim_cur;
}

/* No descriptor stays open: the program may close or reuse any that it does not know. */
static bool append(const char *text, size_t size) {
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) return false;
    ssize_t written;
    do written = fits(fd, size) ? write(fd, text, size) : 0;
    while (written < 0 && errno == EINTR);
    return close(fd) == 0 && written == (ssize_t)size;
}

void event_write(struct event *event) {
    fputs("}\n", event->out);
    if (fclose(event->out) != 0 || !append(event->text, event->size)) report_loss(event);
    free(event->text);
}
