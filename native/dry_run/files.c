/* Tells the launcher of a dry run before any program makes, truncates, renames or deletes a file,
 * so that launch/originals.py can keep what is there. If it cannot, the call fails.
 *
 * A request is a letter for the change and then its absolute paths, each ending in a zero byte. The
 * answer is an errno in one byte. This may run in a forked child, so it only uses the stack. */
#undef _FORTIFY_SOURCE /* which would define some of these functions in libc's headers */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "../record/observe.h"
#include "../record/record.h"

enum change { WRITE = 'w', CREATE = 'c', CHANGE = 'x', RENAME = 'r', MADE = 'm' };

static struct sockaddr_un launcher;

/* Early, because the program may clear its environment. Another library's may be earlier still. */
__attribute__((constructor)) static void find_launcher(void) {
    const char *folder = getenv("DORMANT_DRY_RUN");
    if (folder && *folder) snprintf(launcher.sun_path, sizeof launcher.sun_path, "%s/socket", folder);
    launcher.sun_family = AF_UNIX;
}

/* Writes a path in its absolute form, and returns the end. It needs room for two of PATH_MAX. */
static char *add_path(char *out, int folder, const char *path) {
    char link[32] = "/proc/self/cwd";
    if (folder != AT_FDCWD) snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
    ssize_t length = *path == '/' ? 0 : readlink(link, out, PATH_MAX - 1);
    if (length > 0) out += length, *out++ = '/';
    length = strnlen(path, PATH_MAX - 1);
    out = mempcpy(out, path, length);
    *out = '\0';
    return out + 1;
}

/* Returns whether the change may go ahead, and sets errno if not. `target` may be NULL. */
static bool announce(enum change change, int folder, const char *path, int target_folder,
                     const char *target) {
    if (!launcher.sun_family) find_launcher();
    if (!*launcher.sun_path || !path || !*path) return true;
    char request[1 + 4 * PATH_MAX], *end = request;
    int saved_errno = errno;
    *end++ = change;
    end = add_path(end, folder, path);
    if (target) end = add_path(end, target_folder, target);

    unsigned char answer = EIO;
    int link = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (link < 0) return false;
    if (TEMP_FAILURE_RETRY(connect(link, (struct sockaddr *)&launcher, sizeof launcher)) == 0 &&
        TEMP_FAILURE_RETRY(send(link, request, end - request, MSG_NOSIGNAL)) > 0)
        (void)TEMP_FAILURE_RETRY(recv(link, &answer, 1, 0));
    close(link);
    errno = answer ? answer : saved_errno;
    return !answer;
}

static bool may(enum change change, int folder, const char *path) {
    return announce(change, folder, path, AT_FDCWD, NULL);
}

static bool may_create(int folder, const char *path) {
    int saved_errno = errno;
    bool exists = faccessat(folder, path, F_OK, 0) == 0;
    errno = saved_errno;
    return exists || may(CREATE, folder, path);
}

static bool may_open(int folder, const char *path, int flags) {
    if ((flags & (O_TRUNC | O_EXCL)) == O_TRUNC) return may(WRITE, folder, path);
    return !(flags & O_CREAT) || may_create(folder, path);
}

static bool may_fopen(const char *path, const char *mode) {
    int flags = *mode == 'w' ? O_CREAT | O_TRUNC : *mode == 'a' ? O_CREAT : 0;
    return may_open(AT_FDCWD, path, strchr(mode, 'x') ? flags | O_EXCL : flags);
}

/* Like NEXT, but it looks only once: programs open files all the time. */
#define LIBC(name)                                                                                 \
    ({                                                                                             \
        static __typeof__(name) *_Atomic next;                                                     \
        next ?: (next = NEXT(name));                                                               \
    })

#define GUARD(name, parameters, arguments, is_allowed)                                             \
    EXPORT int name parameters { return is_allowed ? LIBC(name) arguments : -1; }

GUARD(unlink, (const char *path), (path), may(CHANGE, AT_FDCWD, path))
GUARD(unlinkat, (int at, const char *path, int flags), (at, path, flags), may(CHANGE, at, path))
GUARD(remove, (const char *path), (path), may(CHANGE, AT_FDCWD, path))
GUARD(rmdir, (const char *path), (path), may(CHANGE, AT_FDCWD, path))
GUARD(mkdir, (const char *path, mode_t mode), (path, mode), may_create(AT_FDCWD, path))
GUARD(mkdirat, (int at, const char *path, mode_t mode), (at, path, mode), may_create(at, path))
GUARD(symlink, (const char *text, const char *path), (text, path), may(CHANGE, AT_FDCWD, path))
GUARD(symlinkat, (const char *text, int at, const char *path), (text, at, path),
      may(CHANGE, at, path))
GUARD(link, (const char *old, const char *path), (old, path), may(CHANGE, AT_FDCWD, path))
GUARD(linkat, (int from, const char *old, int at, const char *path, int flags),
      (from, old, at, path, flags), may(CHANGE, at, path))
GUARD(rename, (const char *old, const char *path), (old, path),
      announce(RENAME, AT_FDCWD, old, AT_FDCWD, path))
GUARD(renameat, (int from, const char *old, int at, const char *path), (from, old, at, path),
      announce(RENAME, from, old, at, path))
GUARD(renameat2, (int from, const char *old, int at, const char *path, unsigned flags),
      (from, old, at, path, flags), announce(RENAME, from, old, at, path))

#define GUARD_OPEN(name, parameters, arguments, at)                                                \
    EXPORT int name parameters {                                                                   \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        mode_t mode = va_arg(rest, mode_t); /* libc ignores it if none was given */                \
        va_end(rest);                                                                              \
        return may_open(at, path, flags) ? LIBC(name) arguments : -1;                              \
    }

/* libc picks these files' names, so the launcher hears of them afterwards. */
#define ANNOUNCE_MADE(name, parameters, arguments)                                                 \
    EXPORT int name parameters {                                                                   \
        int file = LIBC(name) arguments;                                                           \
        if (file >= 0) may(MADE, AT_FDCWD, path);                                                  \
        return file;                                                                               \
    }

/* Each of these has a second name, which ends in 64. The `_2` forms are for _FORTIFY_SOURCE. */
#define GUARD_OPENS(size)                                                                          \
    GUARD_OPEN(open##size, (const char *path, int flags, ...), (path, flags, mode), AT_FDCWD)      \
    GUARD_OPEN(openat##size, (int at, const char *path, int flags, ...), (at, path, flags, mode),  \
               at)                                                                                 \
    GUARD(__open##size##_2, (const char *path, int flags), (path, flags),                          \
          may_open(AT_FDCWD, path, flags))                                                         \
    GUARD(__openat##size##_2, (int at, const char *path, int flags), (at, path, flags),            \
          may_open(at, path, flags))                                                               \
    GUARD(creat##size, (const char *path, mode_t mode), (path, mode), may(WRITE, AT_FDCWD, path))  \
    EXPORT FILE *fopen##size(const char *path, const char *mode) {                                 \
        return may_fopen(path, mode) ? LIBC(fopen##size)(path, mode) : NULL;                       \
    }                                                                                              \
    EXPORT FILE *freopen##size(const char *path, const char *mode, FILE *stream) {                 \
        return !path || may_fopen(path, mode) ? LIBC(freopen##size)(path, mode, stream) : NULL;    \
    }                                                                                              \
    ANNOUNCE_MADE(mkstemp##size, (char *path), (path))                                             \
    ANNOUNCE_MADE(mkostemp##size, (char *path, int flags), (path, flags))                          \
    ANNOUNCE_MADE(mkstemps##size, (char *path, int suffix), (path, suffix))                        \
    ANNOUNCE_MADE(mkostemps##size, (char *path, int suffix, int flags), (path, suffix, flags))
GUARD_OPENS()
GUARD_OPENS(64)

EXPORT char *mkdtemp(char *path) {
    char *made = LIBC(mkdtemp)(path);
    if (made) may(MADE, AT_FDCWD, made);
    return made;
}
