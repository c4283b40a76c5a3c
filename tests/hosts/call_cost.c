/* The C side of call_cost.py. */
#define _POSIX_C_SOURCE 199309L
#include <devbound.h>
#include <string.h>
#include <time.h>

#define MOST_TENSORS 256

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

/* Waits for the stream. Returns when the wait ended, or -1. */
double finish(int32_t device, void *stream) { return devbound_synchronize(device, stream) ? -1 : microseconds(); }

/* Returns the time of one call with its wait, or a negative number. `given` has the inputs and then the outputs, with
   NULL where the model returns None. */
double time_call(int32_t device, devbound_program program, devbound_tensor **given, int inputs, int outputs, void *stream) {
    devbound_tensor tensors[MOST_TENSORS] = {0};
    if (inputs + outputs > MOST_TENSORS) return -1;
    for (int index = 0; index < inputs + outputs; ++index) {
        if (given[index]) tensors[index] = *given[index];
    }
    const double start = microseconds();
    if (devbound_execute(device, program, tensors, inputs, tensors + inputs, outputs, stream)) return -1;
    return finish(device, stream) - start;
}

/* Gives one input the least sizes that the program takes, from 2. */
devbound_status least_shape(int32_t device, devbound_program program, int inputs, int which, int64_t *sizes) {
    devbound_shape shapes[MOST_TENSORS] = {0};
    if (inputs > MOST_TENSORS) return DEVBOUND_ERROR_INVALID_ARGUMENT;
    for (int index = 0; index < inputs; ++index) shapes[index].ndim = -1;
    const devbound_status status = devbound_program_input_shapes(device, program, shapes, inputs);
    if (!status) memcpy(sizes, shapes[which].shape, shapes[which].ndim * sizeof *sizes);
    return status;
}
