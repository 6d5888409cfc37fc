/* Gives a node of `dormant run --nodes` its own host name, and puts every node on loopback. */
#include <dlfcn.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

EXPORT int uname(struct utsname *system) {
    int status = NEXT(uname)(system);
    const char *host = getenv("DORMANT_HOST");
    if (status == 0 && host) snprintf(system->nodename, sizeof system->nodename, "%s", host);
    return status;
}

EXPORT int gethostname(char *name, size_t size) {
    struct utsname system;
    if (uname(&system) != 0) return -1;
    if ((size_t)snprintf(name, size, "%s", system.nodename) < size) return 0;
    errno = ENAMETOOLONG;
    return -1;
}

/* The nodes are node0, node1 and so on. */
static const char *address_of(const char *host) {
    int end = 0;
    if (host) sscanf(host, "node%*[0-9]%n", &end);
    return end && !host[end] ? "127.0.0.1" : host;
}

EXPORT int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found) {
    return NEXT(getaddrinfo)(address_of(host), service, hints, found);
}

EXPORT struct hostent *gethostbyname(const char *host) {
    return NEXT(gethostbyname)(address_of(host));
}

EXPORT int gethostbyname_r(const char *host, struct hostent *entry, char *buffer, size_t size,
                           struct hostent **found, int *error) {
    return NEXT(gethostbyname_r)(address_of(host), entry, buffer, size, found, error);
}
