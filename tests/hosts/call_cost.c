/* The C side of call_cost.py. */
#define _POSIX_C_SOURCE 199309L
#include <devbound.h>
#include <time.h>

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

/* Makes `count` calls, waits for each, and stores their times. */
devbound_status time_calls(int32_t device, devbound_program program, const devbound_tensor *inputs, size_t input_count,
                           devbound_tensor *outputs, size_t output_count, void *stream, devbound_event event,
                           double *times, int count) {
    devbound_status status = DEVBOUND_OK;
    while (!status && count--) {
        const double start = microseconds();
        status = devbound_submit(device, program, inputs, input_count, outputs, output_count, stream, event, NULL, NULL);
        if (!status) status = devbound_event_wait(device, event, DEVBOUND_FOREVER);
        *times++ = microseconds() - start;
    }
    return status;
}

/* Waits for the stream as that does, and stores when the wait ended. */
devbound_status finish(int32_t device, void *stream, devbound_event event, double *end) {
    devbound_status status = devbound_event_record(device, event, stream);
    if (!status) status = devbound_event_wait(device, event, DEVBOUND_FOREVER);
    *end = microseconds();
    return status;
}

/* Queues `count` calls. */
devbound_status queue_calls(int32_t device, devbound_program program, const devbound_tensor *inputs, size_t input_count,
                            devbound_tensor *outputs, size_t output_count, void *stream, int count) {
    devbound_status status = DEVBOUND_OK;
    while (!status && count--)
        status = devbound_submit(device, program, inputs, input_count, outputs, output_count, stream, 0, NULL, NULL);
    return status;
}

/* Gives each input the least sizes that the program takes, from 2. */
devbound_status least_shapes(int32_t device, devbound_program program, devbound_shape *shapes, size_t count) {
    for (size_t index = 0; index < count; ++index) shapes[index].ndim = -1;
    return devbound_program_input_shapes(device, program, shapes, count);
}
