/* Streams, events and the capture of graphs, for the driver and the runtimes alike. */
#pragma once

#include "machine.h"

struct stream;
struct event;
struct graph;

/* order.c: a log of what waited for what. dormant/simulation/ordering/native.py reads it. */

enum order_step {
    ORDER_RECORD,
    ORDER_WAIT,
    ORDER_SYNC_STREAM,
    ORDER_SYNC_EVENT,
    ORDER_SYNC_DEVICE,
    ORDER_FORGET_EVENT,
};

/* Does nothing until Python has started the log. */
void order_log(enum order_step step, intptr_t stream, const void *event);

/* streams.c */

enum { STREAM_NON_BLOCKING = 1, LOWEST_PRIORITY = 0, HIGHEST_PRIORITY = -5 };

EXPORT int stream_create(struct stream **stream, unsigned flags, int priority);
EXPORT int stream_destroy(struct stream *stream);
EXPORT int stream_priority(const struct stream *stream, int *priority);
EXPORT int stream_synchronize(struct stream *stream);
EXPORT int stream_query(struct stream *stream);
EXPORT int stream_wait(struct stream *stream, struct event *event);
/* For work that is done at once in C, which a graph could not replay. */
EXPORT int stream_require_no_capture(struct stream *stream);
EXPORT int device_synchronize(void);

EXPORT int event_create(struct event **event);
EXPORT int event_destroy(struct event *event);
EXPORT int event_record(struct event *event, struct stream *stream);
EXPORT int event_synchronize(struct event *event);
EXPORT int event_query(struct event *event);
EXPORT int event_elapsed(float *milliseconds, const struct event *start, const struct event *end);

EXPORT int capture_begin(struct stream *stream, int mode);
EXPORT int capture_end(struct stream *stream, struct graph **graph);
EXPORT int capture_exchange_mode(int *mode);
EXPORT int capture_info(const struct stream *stream, int *status, uint64_t *id,
                        struct graph **graph);
EXPORT int graph_count_nodes(const struct graph *graph, void **nodes, size_t *count);
EXPORT int graph_instantiate(struct graph **instance, const struct graph *graph);
EXPORT int graph_launch(const struct graph *instance);
