/* The C side of call_cost.py. */
#include <devbound.h>

/* Makes that many calls, and waits for each as the package does. With `allocates`, each gets new outputs and frees them. */
devbound_status repeat_call(int count, int32_t device, devbound_program program, const devbound_tensor *inputs,
                            size_t input_count, devbound_tensor *outputs, size_t output_count, void *stream,
                            devbound_event event, int allocates) {
    devbound_status status = DEVBOUND_OK;
    while (!status && count--) {
        status = devbound_submit(device, program, inputs, input_count, outputs, output_count, stream, event, NULL, NULL);
        if (!status) status = devbound_event_wait(device, event, DEVBOUND_FOREVER);
        for (size_t index = 0; allocates && !status && index < output_count; ++index) {
            status = devbound_tensor_release(device, &outputs[index], stream);
        }
    }
    return status;
}

static devbound_status submit_nothing(int32_t device, devbound_program program, const devbound_tensor *inputs,
                                      size_t input_count, devbound_tensor *outputs, size_t output_count, void *stream,
                                      devbound_event event, devbound_done_callback callback, void *user) {
    return DEVBOUND_OK;
}

static devbound_status wait_for_nothing(int32_t device, devbound_event event, uint64_t microseconds) {
    return DEVBOUND_OK;
}

/* As devbound_get_api, but a call and its wait do nothing. */
const devbound_api *get_idle_api(uint32_t version) {
    static devbound_api idle;
    idle = *devbound_get_api(version);
    idle.submit = submit_nothing;
    idle.event_wait = wait_for_nothing;
    return &idle;
}

/* Gives each input the least sizes that the program takes, from 2. */
devbound_status least_shapes(int32_t device, devbound_program program, devbound_shape *shapes, size_t count) {
    for (size_t index = 0; index < count; ++index) shapes[index].ndim = -1;
    return devbound_program_input_shapes(device, program, shapes, count);
}
