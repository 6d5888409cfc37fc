/* Keeps a child on the same machine, and watched, when it is given an environment of its own.
 * This runs between vfork and exec, so it only uses the stack. */
#include <dlfcn.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "observe.h"
#include "record.h"

enum { MAX_INHERITED = 16 };

static const char *const INHERITED_NAMES[] = {
    "DORMANT_RECORD=",  "DORMANT_WATCH=",   "DORMANT_BOOT=",       "DORMANT_PRELOAD=",
    "DORMANT_MACHINE=", "DORMANT_DEVICES=", "DORMANT_DEFER_INIT=", "CUDA_INJECTION64_PATH=",
    "DORMANT_NODE=",    "DORMANT_PYTHON_DEVICES=", "DORMANT_COPY_SOURCE=", "DORMANT_PYTHON=",
    "DORMANT_REDIRECT=", "DORMANT_HOST=", "DORMANT_DRY_RUN=",
};
static const char PRELOAD[] = "LD_PRELOAD=";

static char *inherited[MAX_INHERITED];
static size_t inherited_count;
static const char *our_preload = "";

static size_t count(char *const *entries) {
    size_t total = 0;
    while (entries && entries[total]) total++;
    return total;
}

/* The entry that has the same name as `like`. */
static char *find(char *const *entries, const char *like) {
    size_t length = strcspn(like, "=") + 1;
    for (; entries && *entries; entries++)
        if (strncmp(*entries, like, length) == 0) return *entries;
    return NULL;
}

static bool lacks_our_preload(char *const *entries) {
    const char *preload = find(entries, PRELOAD);
    return *our_preload && !(preload && strstr(preload, "libdormant.so"));
}

static size_t preload_size(char *const *entries) {
    const char *theirs = find(entries, PRELOAD);
    return strlen(theirs ? theirs : PRELOAD) + strlen(our_preload) + 2;
}

static char **complete(char *const *given, char **entries, char *preload) {
    const char *theirs = find(given, PRELOAD);
    bool add_preload = lacks_our_preload(given);
    size_t total = 0;
    for (char *const *entry = given; entry && *entry; entry++)
        if (!add_preload || *entry != theirs) entries[total++] = *entry;
    for (size_t i = 0; i < inherited_count; i++)
        if (!find(given, inherited[i])) entries[total++] = inherited[i];
    if (add_preload) {
        stpcpy(theirs ? stpcpy(stpcpy(preload, theirs), ":") : stpcpy(preload, PRELOAD),
               our_preload);
        entries[total++] = preload;
    }
    entries[total] = NULL;
    return entries;
}

#define COMPLETED(given)                                                                           \
    complete((given), alloca((count(given) + MAX_INHERITED + 2) * sizeof(char *)),                 \
             alloca(preload_size(given)))

static __typeof__(execve) *next_execve;
static __typeof__(execvpe) *next_execvpe;
static __typeof__(fexecve) *next_fexecve;

/* Early, because dlsym is not safe after vfork. */
__attribute__((constructor)) static void resolve(void) {
    next_execve = NEXT(execve);
    next_execvpe = NEXT(execvpe);
    next_fexecve = NEXT(fexecve);
}

void exec_remember_environment(void) {
    for (size_t i = 0; i < sizeof INHERITED_NAMES / sizeof *INHERITED_NAMES; i++) {
        const char *entry = find(environ, INHERITED_NAMES[i]);
        if (entry && (inherited[inherited_count] = strdup(entry))) inherited_count++;
    }
    const char *preload = find(inherited, "DORMANT_PRELOAD=");
    if (preload) our_preload = strchr(preload, '=') + 1;
}

EXPORT int execve(const char *path, char *const argv[], char *const envp[]) {
    if (!next_execve) resolve();
    return next_execve(path, argv, COMPLETED(envp));
}

EXPORT int execvpe(const char *file, char *const argv[], char *const envp[]) {
    if (!next_execvpe) resolve();
    return next_execvpe(file, argv, COMPLETED(envp));
}

EXPORT int fexecve(int fd, char *const argv[], char *const envp[]) {
    if (!next_fexecve) resolve();
    return next_fexecve(fd, argv, COMPLETED(envp));
}

EXPORT int execv(const char *path, char *const argv[]) { return execve(path, argv, environ); }

EXPORT int execvp(const char *file, char *const argv[]) { return execvpe(file, argv, environ); }

/* The arguments end with NULL, and for execle the environment follows that. */
static int exec_list(__typeof__(execve) *exec, const char *path, const char *first, va_list rest,
                     bool has_environment) {
    size_t total = 1;
    va_list counter;
    va_copy(counter, rest);
    for (const char *argument = first; argument; argument = va_arg(counter, char *)) total++;
    va_end(counter);

    char *argv[total];
    argv[0] = (char *)first;
    for (size_t i = 1; i < total; i++) argv[i] = va_arg(rest, char *);
    return exec(path, argv, has_environment ? va_arg(rest, char **) : environ);
}

#define DEFINE_EXEC_LIST(name, exec, has_environment)                                              \
    EXPORT int name(const char *path, const char *first, ...) {                                    \
        va_list rest;                                                                              \
        va_start(rest, first);                                                                     \
        int status = exec_list(exec, path, first, rest, has_environment);                          \
        va_end(rest);                                                                              \
        return status;                                                                             \
    }
DEFINE_EXEC_LIST(execl, execve, false)
DEFINE_EXEC_LIST(execlp, execvpe, false)
DEFINE_EXEC_LIST(execle, execve, true)

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *options, char *const argv[], char *const envp[]) {
    return NEXT(posix_spawn)(pid, path, actions, options, argv, COMPLETED(envp));
}

EXPORT int posix_spawnp(pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *options, char *const argv[], char *const envp[]) {
    return NEXT(posix_spawnp)(pid, file, actions, options, argv, COMPLETED(envp));
}

/* These call exec inside libc, where it cannot be intercepted, so they only record a gap. */

static void note_if_unwatched(const char *function) {
    if (!find(environ, "DORMANT_RECORD=")) observe_gap("child", function);
}

EXPORT int system(const char *command) {
    note_if_unwatched(__func__);
    return NEXT(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode) {
    note_if_unwatched(__func__);
    return NEXT(popen)(command, mode);
}
