/* Test hooks of libdevbound_sim.so. Everything else that it exports is the CUDA driver's own interface.
 *
 * A "call" is any driver function except cuGetErrorName and cuGetErrorString. Names are the exported ones, such as
 * "cuMemAlloc_v2", and stay valid for the life of the process. */
#ifndef DEVBOUND_SIM_H
#define DEVBOUND_SIM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Makes this thread's nth call from now (1 is the next) do nothing and return `code`, once. Zero cancels that. */
void devbound_sim_fail_call(uint64_t nth, uint32_t code);

/* The function that this thread's last devbound_sim_fail_call hit, or NULL if it has not fired. */
const char *devbound_sim_failed_call(void);

/* How many calls this thread has made. */
uint64_t devbound_sim_call_count(void);

/* Forgets this thread's trace, and starts a new one if `on`. */
void devbound_sim_trace(int on);

/* The name of a call in this thread's trace, or NULL past its end. */
const char *devbound_sim_traced_call(size_t index);

/* While `on`, the work that this thread queues is not checked for races. */
void devbound_sim_ignore_races(int on);

/* What caused a GPU's fatal fault, such as the two kernels of a race, or NULL if it has had none. */
const char *devbound_sim_fault_report(int ordinal);

/* While `on`, the named function does nothing and reports success, on every thread. `name` must not be NULL. */
void devbound_sim_ignore_call(const char *name, int on);

/* Pinned memory, graphs and user objects count for the device that was current when they were made, or else device 0. */
typedef struct devbound_sim_resources {
    uint64_t bytes;
    uint64_t allocations;
    uint64_t pinned_bytes;
    uint64_t pinned_allocations;
    uint64_t modules;
    uint64_t streams;
    uint64_t events;
    uint64_t graphs;
    uint64_t executables;
    uint64_t user_objects;
} devbound_sim_resources;

/* What is alive on a device. Runs no queued work, but waits for user-object destructors that are due.
 * Returns 0, or CUDA_ERROR_INVALID_DEVICE. */
uint32_t devbound_sim_live_resources(int device, devbound_sim_resources *resources);

#ifdef __cplusplus
}
#endif

#endif
