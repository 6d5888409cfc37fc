/* Logs what waited for what, for Python to read before each kernel. Calling Python from here would
 * need the GIL, and could deadlock with a thread that holds it and wants the allocator's lock. */
#include <stdlib.h>
#include <string.h>

#include "streams.h"

struct entry {
    intptr_t step, stream, event;
};

static struct entry *entries;
static size_t capacity;

/* Python sets the first, and polls the second. */
EXPORT bool order_is_logged;
EXPORT _Atomic size_t order_unread;

void order_log(enum order_step step, intptr_t stream, const void *event) {
    if (!order_is_logged) return;
    machine_lock();
    if (order_unread == capacity) {
        capacity = capacity ? 2 * capacity : 256;
        if (!(entries = realloc(entries, capacity * sizeof *entries))) abort();
    }
    entries[order_unread++] = (struct entry){step, stream, (intptr_t)event};
    machine_unlock();
}

/* Moves the oldest `count` entries out. There must be that many. */
EXPORT void order_read(struct entry *oldest, size_t count) {
    machine_lock();
    memcpy(oldest, entries, count * sizeof *entries);
    order_unread -= count;
    memmove(entries, entries + count, order_unread * sizeof *entries);
    machine_unlock();
}
