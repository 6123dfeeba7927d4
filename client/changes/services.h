/* A view's samples, divided by service: the processes of one name and script in one unit, container
 * or pod. Each service is searched for changes by itself. */
#pragma once

#include "client/report/report.h"

typedef struct Service {
    const View *view;
    const uint32_t *sums; /* the numbers of its sums in the result */
    uint32_t sum_count;
    const Tick *ticks; /* whose `sum` is an index of `sums` */
    uint32_t tick_count;
} Service;

static inline const Sum *service_sum(const Service *s, uint32_t index) {
    return result_sum(s->view->result, s->sums[index]);
}

/* Stops at the first error. The result needs DETAIL_TICKS. */
int services_visit(const View *v, int (*visit)(void *userdata, const Service *s), void *userdata);
