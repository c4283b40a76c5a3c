/*
 * devbound: a CUDA allocator, kernel launcher and model runner that work on the GPU that the caller names.
 * Generated from src/ffi; run `make header` after changing it.
 *
 * - `device` is a CUDA ordinal. No result depends on the thread's current context, and no call changes it,
 *   except the two scope functions.
 * - Any thread may make any call at any time. A callback must not call devbound or change the current context,
 *   except an operator's or an output allocator.
 * - `stream` is a live CUstream or cudaStream_t of the device's primary context. NULL, 1 and 2 mean the default
 *   streams of the named device.
 * - A failed call returns a status, leaves its message for devbound_last_error, and has queued nothing unless the
 *   driver itself failed. A handle or pointer that it would have returned is 0.
 * - A struct that starts with `size` can grow. Zero it and set `size`; NULL options mean defaults.
 * - After a fatal GPU fault every call on that device gives DEVBOUND_ERROR_FAULT, and after a context reset
 *   DEVBOUND_ERROR_CONTEXT_RESET, except those that free, release, unload, destroy or shut down, and
 *   devbound_memory_get_stats and devbound_program_get_info, which succeed.
 */

#ifndef DEVBOUND_H
#define DEVBOUND_H

#include <stddef.h>
#include <stdint.h>

#define DEVBOUND_LOG_ERROR 1

#define DEVBOUND_LOG_WARNING 2

#define DEVBOUND_LOG_INFO 3

/*
 Adds the message of every failed call.
 */
#define DEVBOUND_LOG_DEBUG 4

#define DEVBOUND_WORDING_C 0

/*
 Its messages do not start with the C function.
 */
#define DEVBOUND_WORDING_PYTHON 1

#define DEVBOUND_WORDING_TRITON 2

#define DEVBOUND_WORDING_EXECUTORCH 3

#define DEVBOUND_MAX_RANK 16

#define DEVBOUND_DEVICE_CPU 1

#define DEVBOUND_DEVICE_CUDA 2

/*
 Pinned CPU memory. A program treats it as any CPU tensor.
 */
#define DEVBOUND_DEVICE_CUDA_HOST 3

/*
 Managed memory. A program treats it as a device tensor.
 */
#define DEVBOUND_DEVICE_CUDA_MANAGED 13

/*
 Added to the device type of a program's input that must not be written, such as one with DLPack's read-only flag. A
 call that would change it is refused.
 */
#define DEVBOUND_DEVICE_READ_ONLY 1073741824

#define DEVBOUND_DTYPE_INT 0

#define DEVBOUND_DTYPE_UINT 1

#define DEVBOUND_DTYPE_FLOAT 2

#define DEVBOUND_DTYPE_BFLOAT 4

#define DEVBOUND_DTYPE_COMPLEX 5

/*
 With 8 bits.
 */
#define DEVBOUND_DTYPE_BOOL 6

#define DEVBOUND_DTYPE_FLOAT8_E4M3FN 10

#define DEVBOUND_DTYPE_FLOAT8_E5M2 12

/*
 Run the model's own wrapper on every call, instead of replaying a recorded CUDA graph.
 */
#define DEVBOUND_LOAD_NO_REPLAY 1

/*
 Let a dynamic dimension whose lower bound is 2 also be 0 or 1. PyTorch writes that bound whether the model was
 exported with a minimum of 0, 1 or 2, so only the caller knows. `declarations` can do it for one dimension.
 */
#define DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2 2

/*
 Do not check the digests that the file has of its weights. Code is always checked, and so are weights inside it.
 */
#define DEVBOUND_LOAD_SKIP_WEIGHT_CHECK 4

/*
 Replay the model's own kernels and library calls, one after another.
 */
#define DEVBOUND_LOAD_NO_OPTIMIZER 8

/*
 Choose no algorithm by timing, so that results repeat bit for bit between processes.
 */
#define DEVBOUND_LOAD_NO_TIMING 16

/*
 Leave the model's checks of indices as they are, so that a bad one is a fatal fault.
 */
#define DEVBOUND_LOAD_NO_INDEX_GUARDS 32

/*
 Leave the ATen imports that neither devbound nor a registered operator supplies to libtorch: the one in the process, or
 else on the loader's path. A model that needs it is not replayed.
 */
#define DEVBOUND_LOAD_LIBTORCH 64

/*
 Refuse to be captured in a graph, the one place where `devbound_execute` cannot await its index checks.
 */
#define DEVBOUND_LOAD_AWAIT_INDEX_CHECKS 128

/*
 The host promises to ask `devbound_program_check` after the launches of a graph in which it has captured a call.
 Otherwise a bad index there is a fatal fault, as in PyTorch, since nobody would learn of it.
 */
#define DEVBOUND_LOAD_CHECK_CAPTURED_CALLS 256

/*
 The methods' buffers of one name that calls write are one buffer, as the cache of a prefill and a decode is. Where
 the file does not say, `devbound_model_load` refuses such buffers without this flag or the next.
 */
#define DEVBOUND_LOAD_SHARED_STATE 512

/*
 Each method has its own, as unrelated models do.
 */
#define DEVBOUND_LOAD_SEPARATE_STATE 1024

/*
 As a time limit: none.
 */
#define DEVBOUND_FOREVER 18446744073709551615ull

/*
 `value` points to `size` bytes, which are the parameter: a number or a struct. Pointers inside are not checked.
 */
#define DEVBOUND_ARG_VALUE 1

/*
 `value` is the parameter, and at least `size` bytes from it on must be there. NULL passes if `size` is 0.
 */
#define DEVBOUND_ARG_POINTER 2

/*
 `value` points to a `devbound_tensor`, whose label and extent are checked and whose first element's address is the
 parameter. `size` is unused.
 */
#define DEVBOUND_ARG_TENSOR 3

/*
 Python's `None`.
 */
#define DEVBOUND_VALUE_NONE 0

#define DEVBOUND_VALUE_TENSOR 1

#define DEVBOUND_VALUE_INT 2

/*
 PyTorch's C interface passes every `Scalar` as one.
 */
#define DEVBOUND_VALUE_FLOAT 3

#define DEVBOUND_VALUE_BOOL 4

/*
 A string, or PyTorch's name for a layout or a memory format.
 */
#define DEVBOUND_VALUE_TEXT 5

#define DEVBOUND_VALUE_DTYPE 6

#define DEVBOUND_VALUE_DEVICE 7

/*
 Its items are not lists.
 */
#define DEVBOUND_VALUE_LIST 8

/*
 Its work can be captured once and replayed: it waits for nothing, and what it queues follows from the arguments' shapes,
 numbers and addresses. It needs `describe`. Without this flag, a model that uses the operator has no graph.
 */
#define DEVBOUND_OPERATOR_REPLAYABLE 1

/*
 It stays in bounds whatever its tensors hold. Without this flag a call waits before it to see that no index was bad or,
 if it is replayable, the model is not guarded against bad indices.
 */
#define DEVBOUND_OPERATOR_ANY_VALUES 2

/*
 The newest table that this header describes.
 */
#define DEVBOUND_API_VERSION 3

/*
 The result of a call. After any value but `DEVBOUND_OK`, `devbound_last_error` says what went wrong.
 */
typedef int32_t devbound_status;

/*
 Called on any thread, possibly on several at once. `message` lasts for the call.
 */
typedef void (*devbound_log_callback)(void *user, int32_t level, const char *message);

typedef struct devbound_device_info {
    /*
     Set this to `sizeof(devbound_device_info)`.
     */
    size_t size;
    char name[256];
    /*
     As `nvidia-smi -L` prints it: "GPU-" and 36 characters.
     */
    char uuid[48];
    uint64_t memory_bytes;
    /*
     90 for `sm_90`.
     */
    int32_t architecture;
    int32_t multiprocessors;
} devbound_device_info;

typedef struct devbound_init_options {
    /*
     Set this to `sizeof(devbound_init_options)`.
     */
    size_t size;
    /*
     As for `devbound_set_memory_limit`. 0 leaves the limit as it is, which at first is none.
     */
    size_t memory_limit;
} devbound_init_options;

/*
 DLPack's `DLDevice`.
 */
typedef struct devbound_device {
    /*
     A `DEVBOUND_DEVICE_*`. It is checked against the memory, never trusted.
     */
    int32_t device_type;
    /*
     The ordinal, for `DEVBOUND_DEVICE_CUDA`.
     */
    int32_t device_id;
} devbound_device;

/*
 DLPack's `DLDataType`.
 */
typedef struct devbound_dtype {
    /*
     A `DEVBOUND_DTYPE_*`.
     */
    uint8_t code;
    uint8_t bits;
    /*
     Always 1.
     */
    uint16_t lanes;
} devbound_dtype;

/*
 Exactly the layout of DLPack's `DLTensor`, so one can be cast to the other.
 */
typedef struct devbound_tensor {
    void *data;
    struct devbound_device device;
    int32_t ndim;
    struct devbound_dtype dtype;
    int64_t *shape;
    /*
     In elements. NULL means row-major.
     */
    int64_t *strides;
    uint64_t byte_offset;
} devbound_tensor;

/*
 Called on the loading thread as weights are uploaded. On the last call the two counts are equal.
 */
typedef void (*devbound_progress_callback)(void *user, uint64_t done_bytes, uint64_t total_bytes);

/*
 Where `float32` operands may be rounded to TF32, which is several times faster and keeps 11 of their 24 binary digits.
 It applies to the products and convolutions that a model leaves to cuBLASLt and cuDNN. Unless it is strict, those
 may also round the partial sums of a 16-bit result, as they do in PyTorch.
 */
typedef uint64_t devbound_precision;

/*
 Every field's default is zero. Nothing that it points to is needed after the load.
 */
typedef struct devbound_load_options {
    /*
     Set this to `sizeof(devbound_load_options)`.
     */
    size_t size;
    /*
     Any of `DEVBOUND_LOAD_*`.
     */
    uint64_t flags;
    /*
     The method of a .pte or the model of a .pt2. NULL means the only one, or else "forward" or "model".
     */
    const char *method;
    /*
     The .ptd of a .pte file. NULL means the one in the same folder.
     */
    const char *weights_path;
    /*
     These three must be zero.
     */
    uint64_t reserved_0;
    const void *reserved_1;
    size_t reserved_2;
    /*
     How many sets of input shapes keep their plans, beside prepared ones. 0 means 4,096, or as many as have half a
     million steps.
     */
    size_t max_plans;
    /*
     How much scratch memory stays on the GPU between their calls. Those plans share it. 0 means 1 GiB.
     */
    size_t max_scratch_bytes;
    /*
     How many calls of shapes that are not prepared can be on the GPU at once; more wait their turn. 0 means 8.
     */
    size_t max_concurrency;
    devbound_progress_callback progress;
    void *progress_user;
    /*
     One of `DEVBOUND_PRECISION_*`.
     */
    devbound_precision precision;
    /*
     What the file does not show of its inputs, as statements with semicolons between them. One such as
     `input1[0] = 2 * input0[0] + 1` relates sizes, and replaces what was found out about that dimension. One such as
     `input0.order = 2, 1, 0` gives the order in memory of the example at export, from the outermost dimension in.
     One such as `input0[0] >= 1` vouches that the model is right from that size up; `*` is every input or dimension.
     */
    const char *declarations;
    /*
     The SHA-256 that the whole .pte or .pt2 must have, as 64 hexadecimal digits.
     */
    const char *model_sha256;
    /*
     The same for the .ptd.
     */
    const char *weights_sha256;
} devbound_load_options;

/*
 0 is never valid; a stale or foreign value is detected.
 */
typedef uint64_t devbound_program;

/*
 ExecuTorch's named data, served by the host on the loading thread.
 */
typedef struct devbound_named_data {
    /*
     Set this to `sizeof(devbound_named_data)`.
     */
    size_t size;
    void *user;
    /*
     Finds the bytes under `key`, or returns the status that the load should fail with.
     */
    devbound_status (*get)(void *user, const char *key, const void **data, size_t *bytes);
    /*
     Called once after each successful `get`, as soon as its bytes are no longer needed. May be NULL.
     */
    void (*release)(void *user, const void *data);
} devbound_named_data;

/*
 0 is never valid; a stale or foreign value is detected.
 */
typedef uint64_t devbound_event;

/*
 Told how a submitted call has ended, on a thread of the driver's. The stream waits for it, and it must not call CUDA or
 devbound. `message` lasts until it returns, and is empty for `DEVBOUND_OK`.
 */
typedef void (*devbound_done_callback)(void *user, devbound_status status, const char *message);

typedef struct devbound_shape {
    int32_t ndim;
    struct devbound_dtype dtype;
    int64_t shape[DEVBOUND_MAX_RANK];
} devbound_shape;

/*
 Returns device memory for output `index`, row-major, that the call's stream may use. NULL fails the call, unless the
 output is empty. It runs on the calling thread with the GPU's context current, and may call what an operator may.
 */
typedef void *(*devbound_output_allocator)(void *user, size_t index, const struct devbound_shape *shape);

typedef struct devbound_program_info {
    /*
     Set this to `sizeof(devbound_program_info)`.
     */
    size_t size;
    size_t input_count;
    size_t output_count;
    /*
     NULL if a whole call can be replayed as a CUDA graph, and otherwise why not. It lasts as long as the program.
     */
    const char *why_not_replayed;
    /*
     With those that it shares with clones and other methods.
     */
    size_t weight_bytes;
    /*
     The buffers that calls have been seen to update.
     */
    size_t state_bytes;
    size_t scratch_bytes;
    /*
     How many sets of input shapes have a plan now.
     */
    size_t plans;
    uint64_t calls;
    /*
     The calls that ran as one graph.
     */
    uint64_t replays;
    uint64_t evictions;
    uint64_t failures;
    /*
     The one in force, and so never the default.
     */
    devbound_precision precision;
    /*
     Whether the program has been seen to leave such work to cuDNN or cuBLASLt, so that the precision matters. For a
     program that cannot be recorded, that is known after a call.
     */
    uint32_t has_float32_convolutions;
    uint32_t has_float32_products;
    /*
     1 if it was compiled for the CPU, and so computes there.
     */
    uint64_t runs_on_cpu;
    /*
     For `devbound_program_get_metadata`.
     */
    size_t metadata_count;
    /*
     NULL if a bad index fails only its call, and otherwise why it would end the GPU's context. For a program that cannot
     be recorded, that is known after a call. It lasts as long as the program.
     */
    const char *why_unguarded;
    /*
     The same for two loads of one model, and different once its files hold another. NULL after an update of its
     weights. It lasts as long as the program. Compare only those from one version of devbound.
     */
    const char *fingerprint;
    /*
     The kernels in the file, and how many of them are proved to stay inside their tensors at each call's sizes.
     */
    size_t generated_kernels;
    size_t proved_kernels;
    /*
     NULL if all are, and otherwise a line for each reason why not. It lasts as long as the program.
     */
    const char *why_unproved;
    /*
     The calls that had a plan and no graph, and were launched kernel by kernel.
     */
    uint64_t launched;
    /*
     The calls that had to make their plan first.
     */
    uint64_t planned;
    /*
     In a program that cannot be replayed whole: how often a piece of a call ran as a graph.
     */
    uint64_t replayed_pieces;
    /*
     NULL unless the program could be replayed, and most of its calls were not. It lasts as long as the program.
     */
    const char *why_few_replays;
} devbound_program_info;

/*
 Whether calls change an input in place.
 */
typedef uint64_t devbound_change;

/*
 An input or output of a program. Its pointers last as long as the program.
 */
typedef struct devbound_tensor_info {
    /*
     Set this to `sizeof(devbound_tensor_info)`.
     */
    size_t size;
    /*
     As the compiled code has it.
     */
    const char *name;
    /*
     The range of each size; they are equal where it is fixed. `INT64_MAX` means no bound.
     */
    const int64_t *min_shape;
    const int64_t *max_shape;
    /*
     -1, and the type all zero, for an output that is `None` or that only running the model reveals.
     */
    int32_t ndim;
    struct devbound_dtype dtype;
    /*
     1 for an output that is Python's `None`. For a program that cannot be recorded, that is known after a call.
     */
    uint64_t is_none;
    /*
     The keywords, keys and positions that lead to it in the Python call, with dots between them, as in
     "attention_mask" or "past.0.key". If no key leads to it, it is "input0", "output1" and so on, by its index. No
     two inputs have one path, nor two outputs.
     */
    const char *path;
    /*
     For an input, one of `DEVBOUND_CHANGE_*`.
     */
    devbound_change change;
} devbound_tensor_info;

/*
 All the methods of a file over one set of weights and one state, as prefill and decode share a cache. 0 is never
 valid; a stale or foreign value is detected.
 */
typedef uint64_t devbound_model;

/*
 A `devbound_program` or a `devbound_model`. Either stands for all the methods that share its state.
 */
typedef uint64_t devbound_owner;

/*
 A weight or a buffer of a model.
 */
typedef struct devbound_weight_info {
    /*
     That of the library's struct, which may be newer than this header's.
     */
    size_t size;
    /*
     As in the module's `state_dict`. Where methods have different tensors of one name, it is `METHOD:NAME`.
     */
    const char *name;
    const int64_t *shape;
    int32_t ndim;
    struct devbound_dtype dtype;
    /*
     1 if calls have been seen to write it.
     */
    uint64_t is_state;
    /*
     NULL if an update can change it, and otherwise why not.
     */
    const char *why_fixed;
} devbound_weight_info;

/*
 Called on the calling thread. `weight` and all that it points to last for the call.
 */
typedef void (*devbound_weight_callback)(void *user, const struct devbound_weight_info *weight);

/*
 Device memory only, with that of programs. A block counts as its size rounded up to 256 bytes.
 */
typedef struct devbound_memory_stats {
    /*
     Set this to `sizeof(devbound_memory_stats)`.
     */
    size_t size;
    size_t in_use_bytes;
    size_t peak_in_use_bytes;
    /*
     Taken from the driver: in use or cached.
     */
    size_t reserved_bytes;
    size_t peak_reserved_bytes;
    size_t largest_free_block_bytes;
    /*
     0 if there is none.
     */
    size_t limit_bytes;
    size_t blocks_in_use;
    uint64_t driver_allocations;
    uint64_t driver_frees;
} devbound_memory_stats;

/*
 0 is never valid; a stale or foreign value is detected.
 */
typedef uint64_t devbound_module;

/*
 0 is never valid. It lasts as long as its module.
 */
typedef uint64_t devbound_kernel;

typedef struct devbound_launch_config {
    /*
     Set this to `sizeof(devbound_launch_config)`.
     */
    size_t size;
    /*
     Each at least 1.
     */
    uint32_t grid[3];
    uint32_t block[3];
    /*
     Dynamic shared memory. The opt-in above 48 KiB happens by itself.
     */
    size_t shared_bytes;
} devbound_launch_config;

typedef struct devbound_arg {
    /*
     A `DEVBOUND_ARG_*`.
     */
    int32_t kind;
    const void *value;
    size_t size;
} devbound_arg;

/*
 An argument of an operator. The fields that its kind does not use are zero.
 */
typedef struct devbound_value {
    /*
     The library's `sizeof(devbound_value)`.
     */
    size_t size;
    /*
     As the operator's schema has it. An item of a list has that list's.
     */
    const char *name;
    /*
     A `DEVBOUND_VALUE_*`.
     */
    uint64_t kind;
    /*
     It always has strides. A value that is a type or a device has only that field of this.
     */
    struct devbound_tensor tensor;
    /*
     Also a truth value, as 0 or 1.
     */
    int64_t integer;
    double real;
    const char *text;
    const struct devbound_value *const *items;
    size_t item_count;
} devbound_value;

/*
 One call of an operator. All that it points to lasts until the function returns, and its tensors' memory until the work
 that was queued on `stream` is done.
 */
typedef struct devbound_operator_call {
    /*
     The library's `sizeof(devbound_operator_call)`.
     */
    size_t size;
    const char *name;
    /*
     The ordinal of the model's GPU, which is current.
     */
    int32_t device;
    /*
     Where the work goes. It may be capturing.
     */
    void *stream;
    /*
     In the order of the operator's schema. Keywords that the model left out may be missing.
     */
    const struct devbound_value *const *arguments;
    size_t argument_count;
    /*
     The new tensors that the model expects, where a list counts as its items. Each is zeroed until it is made.
     */
    const struct devbound_tensor *results;
    size_t result_count;
    /*
     A function that fails may point this at its reason, such as `devbound_last_error()`. The text must outlast the
     function, and is copied at once.
     */
    const char *message;
} devbound_operator_call;

/*
 It may run on any thread, several at once. Unlike other callbacks it may allocate, copy and launch through devbound, but
 not load or use a program, trim, init or shut down. A failure becomes `DEVBOUND_ERROR_MODEL` for the model's call, unless
 it is `DEVBOUND_ERROR_OUT_OF_MEMORY`.
 */
typedef devbound_status (*devbound_operator_function)(void *user, struct devbound_operator_call *call);

/*
 A function of the host's for an operator that devbound lacks: a custom one, or a rare one of ATen.
 */
typedef struct devbound_operator {
    /*
     Set this to `sizeof(devbound_operator)`.
     */
    size_t size;
    /*
     Like "aten::cummax" or "aten::sort.stable".
     */
    const char *name;
    /*
     Any of `DEVBOUND_OPERATOR_*`.
     */
    uint64_t flags;
    /*
     The names of the arguments that it changes, with commas between them, or NULL. Those of an ATen import are known.
     */
    const char *writes;
    /*
     Makes every result with `devbound_operator_make_result`, from tensors that have no data. It queues nothing, and a
     load also tries it on shapes that no call has. If it is NULL, `run` makes the results.
     */
    devbound_operator_function describe;
    /*
     Queues the work.
     */
    devbound_operator_function run;
    void *user;
} devbound_operator;

/*
 Each member is the function of the same name after `devbound_`. Later versions only add members at the end.
 */
typedef struct devbound_api {
    /*
     The size of the library's table, which may be newer than this header's.
     */
    size_t size;
    const char *(*version)(void);
    const char *(*last_error)(void);
    const char *(*status_name)(devbound_status status);
    devbound_status (*set_log_callback)(devbound_log_callback callback, void *user, int32_t max_level);
    devbound_status (*device_count)(int32_t *count);
    devbound_status (*device_get_info)(int32_t device, struct devbound_device_info *info);
    devbound_status (*device_find)(const char *uuid, int32_t *device);
    devbound_status (*device_current)(int32_t *device);
    devbound_status (*init)(int32_t device, const struct devbound_init_options *options);
    devbound_status (*shutdown)(int32_t device);
    devbound_status (*health)(int32_t device);
    devbound_status (*enable_peer_access)(int32_t device, int32_t peer);
    devbound_status (*scope_enter)(int32_t device);
    devbound_status (*scope_leave)(int32_t device);
    devbound_status (*check_pointer)(int32_t device, const void *pointer, size_t bytes);
    devbound_status (*check_stream)(int32_t device, void *stream);
    devbound_status (*load)(int32_t device,
                            const char *path,
                            const struct devbound_load_options *options,
                            devbound_program *program);
    devbound_status (*load_bytes)(int32_t device,
                                  const void *model,
                                  size_t model_bytes,
                                  const void *weights,
                                  size_t weights_bytes,
                                  const struct devbound_load_options *options,
                                  devbound_program *program);
    devbound_status (*load_delegate)(int32_t device,
                                     const void *payload,
                                     size_t payload_bytes,
                                     const struct devbound_named_data *data,
                                     const struct devbound_load_options *options,
                                     devbound_program *program);
    devbound_status (*execute)(int32_t device,
                               devbound_program program,
                               const struct devbound_tensor *inputs,
                               size_t input_count,
                               struct devbound_tensor *outputs,
                               size_t output_count,
                               void *stream);
    devbound_status (*destroy)(int32_t device, devbound_program program);
    devbound_status (*program_get_info)(int32_t device, devbound_program program, struct devbound_program_info *info);
    devbound_status (*program_get_input)(int32_t device,
                                         devbound_program program,
                                         size_t index,
                                         struct devbound_tensor_info *info);
    devbound_status (*program_get_output)(int32_t device,
                                          devbound_program program,
                                          size_t index,
                                          struct devbound_tensor_info *info);
    devbound_status (*program_output_shapes)(int32_t device,
                                             devbound_program program,
                                             const struct devbound_tensor *inputs,
                                             size_t input_count,
                                             struct devbound_shape *shapes,
                                             size_t output_count);
    devbound_status (*program_prepare)(int32_t device,
                                       devbound_program program,
                                       const struct devbound_tensor *inputs,
                                       size_t input_count,
                                       size_t concurrency);
    devbound_status (*program_clone)(int32_t device, devbound_program program, devbound_program *clone);
    devbound_status (*program_reset)(int32_t device, devbound_program program, void *stream);
    devbound_status (*program_seed)(int32_t device, devbound_program program, uint64_t seed);
    devbound_status (*tensor_release)(int32_t device, struct devbound_tensor *tensor, void *stream);
    devbound_status (*alloc)(int32_t device, size_t bytes, void *stream, void **pointer);
    devbound_status (*alloc_aligned)(int32_t device, size_t bytes, size_t alignment, void *stream, void **pointer);
    devbound_status (*free)(int32_t device, void *pointer, void *stream);
    devbound_status (*record_use)(int32_t device, const void *pointer, void *stream);
    devbound_status (*alloc_unordered)(int32_t device, size_t bytes, size_t alignment, void **pointer);
    devbound_status (*free_unordered)(int32_t device, void *pointer);
    devbound_status (*host_alloc)(int32_t device, size_t bytes, void **pointer);
    devbound_status (*host_free)(int32_t device, void *pointer);
    devbound_status (*copy)(int32_t device, void *to, const void *from, size_t bytes, void *stream);
    devbound_status (*memset)(int32_t device, void *to, uint8_t value, size_t bytes, void *stream);
    devbound_status (*trim)(int32_t device);
    devbound_status (*set_memory_limit)(int32_t device, size_t bytes);
    devbound_status (*memory_get_stats)(int32_t device, struct devbound_memory_stats *stats);
    devbound_status (*stream_create)(int32_t device, void **stream);
    devbound_status (*stream_destroy)(int32_t device, void *stream);
    devbound_status (*synchronize)(int32_t device, void *stream);
    devbound_status (*synchronize_for)(int32_t device, void *stream, uint64_t microseconds);
    devbound_status (*event_create)(int32_t device, devbound_event *event);
    devbound_status (*event_destroy)(int32_t device, devbound_event event);
    devbound_status (*event_record)(int32_t device, devbound_event event, void *stream);
    devbound_status (*event_wait)(int32_t device, devbound_event event, uint64_t microseconds);
    devbound_status (*stream_wait_event)(int32_t device, void *stream, devbound_event event);
    devbound_status (*module_load)(int32_t device, const char *path, devbound_module *module);
    devbound_status (*module_load_bytes)(int32_t device, const void *image, size_t bytes, devbound_module *module);
    devbound_status (*module_unload)(int32_t device, devbound_module module);
    devbound_status (*module_get_kernel)(int32_t device,
                                         devbound_module module,
                                         const char *name,
                                         devbound_kernel *kernel);
    devbound_status (*launch)(int32_t device,
                              devbound_kernel kernel,
                              const struct devbound_launch_config *config,
                              const struct devbound_arg *args,
                              size_t arg_count,
                              void *stream);
    devbound_status (*program_input_shapes)(int32_t device,
                                            devbound_program program,
                                            struct devbound_shape *shapes,
                                            size_t input_count);
    size_t reserved_58;
    size_t reserved_59;
    devbound_status (*program_get_metadata)(int32_t device,
                                            devbound_program program,
                                            size_t index,
                                            const char **key,
                                            const char **value);
    devbound_status (*program_fork)(int32_t device, devbound_program program, void *stream, devbound_program *fork);
    devbound_status (*program_replace)(int32_t device, devbound_program program, devbound_program replacement);
    devbound_status (*model_load)(int32_t device,
                                  const char *path,
                                  const struct devbound_load_options *options,
                                  devbound_model *model);
    devbound_status (*model_load_bytes)(int32_t device,
                                        const void *file,
                                        size_t file_bytes,
                                        const void *weights,
                                        size_t weights_bytes,
                                        const struct devbound_load_options *options,
                                        devbound_model *model);
    devbound_status (*model_destroy)(int32_t device, devbound_model model);
    devbound_status (*model_list_methods)(int32_t device, devbound_model model, const char *const **names, size_t *count);
    devbound_status (*model_get_method)(int32_t device,
                                        devbound_model model,
                                        const char *name,
                                        devbound_program *program);
    devbound_status (*model_clone)(int32_t device, devbound_model model, devbound_model *clone);
    devbound_status (*model_fork)(int32_t device, devbound_model model, void *stream, devbound_model *fork);
    devbound_status (*model_reset)(int32_t device, devbound_model model, void *stream);
    devbound_status (*model_replace)(int32_t device, devbound_model model, devbound_model replacement);
    devbound_status (*state_save)(int32_t device, devbound_owner owner, const char *path, void *stream);
    devbound_status (*state_save_bytes)(int32_t device,
                                        devbound_owner owner,
                                        void *to,
                                        size_t capacity,
                                        size_t *bytes,
                                        void *stream);
    devbound_status (*state_restore)(int32_t device, devbound_owner owner, const char *path, void *stream);
    devbound_status (*state_restore_bytes)(int32_t device,
                                           devbound_owner owner,
                                           const void *from,
                                           size_t bytes,
                                           void *stream);
    devbound_status (*weights_list)(int32_t device, devbound_owner owner, devbound_weight_callback callback, void *user);
    devbound_status (*weights_update)(int32_t device,
                                      devbound_owner owner,
                                      const char *const *names,
                                      const struct devbound_tensor *tensors,
                                      size_t count,
                                      void *stream);
    devbound_status (*weights_update_file)(int32_t device, devbound_owner owner, const char *path);
    devbound_status (*weights_update_bytes)(int32_t device, devbound_owner owner, const void *from, size_t bytes);
    devbound_status (*submit)(int32_t device,
                              devbound_program program,
                              const struct devbound_tensor *inputs,
                              size_t input_count,
                              struct devbound_tensor *outputs,
                              size_t output_count,
                              void *stream,
                              devbound_event event,
                              devbound_done_callback callback,
                              void *user);
    devbound_status (*program_check)(int32_t device, devbound_program program, uint64_t *number);
    devbound_status (*operator_register)(const struct devbound_operator *definition);
    devbound_status (*operator_unregister)(const char *name);
    devbound_status (*operator_make_result)(struct devbound_operator_call *call,
                                            size_t index,
                                            const struct devbound_tensor *like);
    devbound_status (*submit_with_allocator)(int32_t device,
                                             devbound_program program,
                                             const struct devbound_tensor *inputs,
                                             size_t input_count,
                                             struct devbound_tensor *outputs,
                                             size_t output_count,
                                             void *stream,
                                             devbound_event event,
                                             devbound_output_allocator allocator,
                                             void *user);
    devbound_status (*model_add_delegate)(int32_t device,
                                          devbound_model *model,
                                          const void *payload,
                                          size_t payload_bytes,
                                          const struct devbound_named_data *data,
                                          const struct devbound_load_options *options,
                                          devbound_program *program);
    const char *(*last_error_for)(int32_t wording);
    devbound_status (*program_prepare_range)(int32_t device,
                                             devbound_program program,
                                             const char *ranges,
                                             size_t concurrency);
} devbound_api;

#define DEVBOUND_OK 0

/*
 An argument is NULL, out of range or otherwise meaningless.
 */
#define DEVBOUND_ERROR_INVALID_ARGUMENT 1

/*
 The NVIDIA driver is missing, older than 12.4, or does not start.
 */
#define DEVBOUND_ERROR_NO_DRIVER 2

/*
 No GPU has that ordinal or UUID.
 */
#define DEVBOUND_ERROR_NO_SUCH_DEVICE 3

/*
 `devbound_init` has not been called for that GPU.
 */
#define DEVBOUND_ERROR_NOT_INITIALIZED 4

/*
 A pointer, stream, tensor or handle belongs to another GPU or context.
 */
#define DEVBOUND_ERROR_WRONG_DEVICE 5

/*
 A handle was destroyed, is of another kind, or never was one.
 */
#define DEVBOUND_ERROR_INVALID_HANDLE 6

/*
 A pointer is freed, is not the kind of memory that the call needs, or is too short.
 */
#define DEVBOUND_ERROR_INVALID_POINTER 7

/*
 Tensors differ from the program's in number, type or shape.
 */
#define DEVBOUND_ERROR_TENSOR_MISMATCH 8

/*
 The GPU or the host is full, or the byte limit is reached. The device stays usable.
 */
#define DEVBOUND_ERROR_OUT_OF_MEMORY 9

/*
 A file cannot be read or written, or a method, kernel or weight of that name does not exist.
 */
#define DEVBOUND_ERROR_NOT_FOUND 10

/*
 A model, a saved state or a kernel image is cut, corrupt or foreign, or does not compile.
 */
#define DEVBOUND_ERROR_INVALID_FILE 11

/*
 The request is well formed, but needs something that devbound lacks.
 */
#define DEVBOUND_ERROR_UNSUPPORTED 12

/*
 The kernels were built for another GPU architecture.
 */
#define DEVBOUND_ERROR_WRONG_ARCHITECTURE 13

/*
 The call cannot be made during a stream capture. The capture is still valid.
 */
#define DEVBOUND_ERROR_CAPTURE 14

/*
 The time limit passed with work still queued.
 */
#define DEVBOUND_ERROR_TIMEOUT 15

/*
 The GPU had a fatal fault. Only a new process recovers.
 */
#define DEVBOUND_ERROR_FAULT 16

/*
 The host reset the GPU's primary context. Call `devbound_init` again.
 */
#define DEVBOUND_ERROR_CONTEXT_RESET 17

/*
 This process was forked after CUDA started, and cannot use it.
 */
#define DEVBOUND_ERROR_FORKED 18

/*
 The model's own code reported a failure.
 */
#define DEVBOUND_ERROR_MODEL 19

/*
 A call to the driver, to an NVIDIA library or to the operating system failed.
 */
#define DEVBOUND_ERROR_DRIVER 20

/*
 A bug in devbound.
 */
#define DEVBOUND_ERROR_INTERNAL 21

/*
 The process has no file descriptor left, its limit on the size of files is too low, or the disk is full.
 */
#define DEVBOUND_ERROR_OUT_OF_RESOURCES 22

/*
 An index was out of range, or another of the model's checks failed on the GPU. That call's outputs have every bit set, and
 the GPU stays usable.
 */
#define DEVBOUND_ERROR_BAD_INDEX 23

/*
 An earlier call failed while it ran, and may have left the state half written. Reset or restore it.
 */
#define DEVBOUND_ERROR_STATE_SPOILED 24

/*
 What the environment variable `DEVBOUND_PRECISION` says (`strict`, `pytorch` or `tf32`), or else strict.
 */
#define DEVBOUND_PRECISION_DEFAULT 0

/*
 Nowhere.
 */
#define DEVBOUND_PRECISION_STRICT 1

/*
 In convolutions, as PyTorch does by default.
 */
#define DEVBOUND_PRECISION_PYTORCH 2

/*
 In convolutions and products.
 */
#define DEVBOUND_PRECISION_TF32 3

/*
 They only read it.
 */
#define DEVBOUND_CHANGE_NEVER 0

/*
 Only a run can tell, as for a program that cannot be recorded.
 */
#define DEVBOUND_CHANGE_POSSIBLE 1

/*
 They write to it.
 */
#define DEVBOUND_CHANGE_CERTAIN 2

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/*
 The library's version, such as "0.3.0". The string is static.
 */
const char *devbound_version(void);

/*
 The message of this thread's last failure, or "". Never NULL. It lasts until the thread's next failure.
 */
const char *devbound_last_error(void);

/*
 The same for an adapter, with advice that names its own options. A `wording` that is unknown counts as C's.
 */
const char *devbound_last_error_for(int32_t wording);

/*
 The name of a status, such as "DEVBOUND_ERROR_FAULT". The string is static.
 */
const char *devbound_status_name(devbound_status status);

/*
 Sends log lines up to `max_level`, a `DEVBOUND_LOG_*`, to `callback`; NULL stops that. There is one callback per
 process. When this returns, the previous one is no longer running.
 */
devbound_status devbound_set_log_callback(devbound_log_callback callback, void *user, int32_t max_level);

/*
 How many GPUs the driver shows, after `CUDA_VISIBLE_DEVICES`. This and the next three start the driver, but need no
 `devbound_init` and open no context.
 */
devbound_status devbound_device_count(int32_t *count);

devbound_status devbound_device_get_info(int32_t device, struct devbound_device_info *info);

/*
 The ordinal of the GPU with that UUID, in either case and with or without its "GPU-".
 */
devbound_status devbound_device_find(const char *uuid, int32_t *device);

/*
 The GPU of the thread's current context, or -1 if it has none. It is for choosing a default ordinal.
 */
devbound_status devbound_device_current(int32_t *device);

/*
 Readies a GPU, in its primary context. Calls are counted, so each user in a process makes its own. A later call
 whose options conflict fails and is not counted. After a context reset it starts afresh, and streams from
 before must not be passed again.
 */
devbound_status devbound_init(int32_t device, const struct devbound_init_options *options);

/*
 Undoes one `devbound_init`. The last waits for the GPU, ends every handle, stream and block, and logs the blocks
 that were never freed. What a host's graph can still replay stays.
 */
devbound_status devbound_shutdown(int32_t device);

/*
 `DEVBOUND_OK`, or the status of a fault or reset that has happened so far. It does not wait for the GPU.
 */
devbound_status devbound_health(int32_t device);

/*
 Lets kernels on `device` take pointers into the memory of `peer`. Both must be initialized. Copies do not need it.
 */
devbound_status devbound_enable_peer_access(int32_t device, int32_t peer);

/*
 Makes the GPU current on this thread, for the host's own CUDA calls, until `devbound_scope_leave`. Scopes nest.
 */
devbound_status devbound_scope_enter(int32_t device);

/*
 Ends this thread's innermost scope, and restores the context, or the lack of one, from before it.
 */
devbound_status devbound_scope_leave(int32_t device);

/*
 Whether a kernel on the GPU may touch `bytes` from `pointer` on, by the rules of `devbound_launch`.
 */
devbound_status devbound_check_pointer(int32_t device, const void *pointer, size_t bytes);

/*
 Whether a live stream belongs to the GPU's primary context.
 */
devbound_status devbound_check_stream(int32_t device, void *stream);

/*
 Frees an output that `devbound_execute` allocated, as `devbound_free` would, with its shape, and zeroes the struct.
 A zeroed struct is ignored.
 */
devbound_status devbound_tensor_release(int32_t device, struct devbound_tensor *tensor, void *stream);

/*
 Loads an ExecuTorch .pte or an AOTInductor .pt2 onto the GPU. The files are not needed afterwards. A model holds
 native code, so loading one is running it.
 */
devbound_status devbound_load(int32_t device,
                              const char *path,
                              const struct devbound_load_options *options,
                              devbound_program *program);

/*
 As `devbound_load`, from bytes that are not needed afterwards. `weights` is the .ptd of a .pte, or else NULL.
 */
devbound_status devbound_load_bytes(int32_t device,
                                    const void *model,
                                    size_t model_bytes,
                                    const void *weights,
                                    size_t weights_bytes,
                                    const struct devbound_load_options *options,
                                    devbound_program *program);

/*
 Loads one CUDA delegate, for a backend inside ExecuTorch. `payload` is its processed bytes, and `options->method` its
 method's name. The program's inputs and outputs are the delegate's.
 */
devbound_status devbound_load_delegate(int32_t device,
                                       const void *payload,
                                       size_t payload_bytes,
                                       const struct devbound_named_data *data,
                                       const struct devbound_load_options *options,
                                       devbound_program *program);

/*
 Runs the program. Tensors may be in CPU or device memory, with any strides. CPU inputs are read during the call,
 and CPU outputs are complete when it returns; device tensors are ordered on `stream`. An input that the model
 changes in place is changed for the caller.

 An output with NULL `data` and NULL `shape` is allocated on the device, row-major, for `devbound_tensor_release`.
 Any other must match the result, and its descriptor is never written. Where the model returns Python's `None`, pass
 such an empty descriptor, which stays empty. A refused call changes nothing.

 An index out of range is this call's own `DEVBOUND_ERROR_BAD_INDEX`. So it waits until its last kernel that checks an
 index has ended, and leaves the others queued. A model that checks none does not wait. A call that fails while it runs,
 or finds its state spoiled, has every bit of its outputs set, which is NaN or -1. In a captured graph a bad index is a
 fatal fault, unless the program was loaded with `DEVBOUND_LOAD_CHECK_CAPTURED_CALLS`.

 Calls of a program with state run one at a time, in order across streams. A call that the host captures is outside
 that order: the host orders its graph's launches against other calls and resets.
 */
devbound_status devbound_execute(int32_t device,
                                 devbound_program program,
                                 const struct devbound_tensor *inputs,
                                 size_t input_count,
                                 struct devbound_tensor *outputs,
                                 size_t output_count,
                                 void *stream);

/*
 As `devbound_execute`, but it does not wait for outputs on the host, which must be pinned. Every pinned tensor is read
 and written on `stream`, so leave it alone until the call has ended. Other CPU inputs are read during this function.

 If this returns `DEVBOUND_OK`, the call's verdict comes through `event` and `callback`, and through nothing else.
 `event`, unless it is 0, is recorded after the call. `callback`, unless it is NULL, is called once, before the GPU's last
 shutdown returns, unless the GPU has a fatal fault first. With neither, this waits for the index checks and returns the
 verdict, as `devbound_execute` does.
 */
devbound_status devbound_submit(int32_t device,
                                devbound_program program,
                                const struct devbound_tensor *inputs,
                                size_t input_count,
                                struct devbound_tensor *outputs,
                                size_t output_count,
                                void *stream,
                                devbound_event event,
                                devbound_done_callback callback,
                                void *user);

/*
 As `devbound_submit`, but the memory for each output with an empty descriptor comes from `allocator`, which is asked
 once its shape is known, and not for a `None`. No descriptor is written, and nothing is ours to release. If only
 running the model tells the shapes, a failure of the allocator comes after the model has run.
 */
devbound_status devbound_submit_with_allocator(int32_t device,
                                               devbound_program program,
                                               const struct devbound_tensor *inputs,
                                               size_t input_count,
                                               struct devbound_tensor *outputs,
                                               size_t output_count,
                                               void *stream,
                                               devbound_event event,
                                               devbound_output_allocator allocator,
                                               void *user);

/*
 For a program loaded with `DEVBOUND_LOAD_CHECK_CAPTURED_CALLS`. Gives the status and message of the next failed launch of
 a graph that has captured one of its calls, and stores that call's number, from 1. Each is given once. With none left
 the number is 0, and the status says whether the state is known to be spoiled. It does not wait, so wait for the
 launches first. `number` may be NULL.
 */
devbound_status devbound_program_check(int32_t device,
                                       devbound_program program,
                                       uint64_t *number);

/*
 Ends the handle at once. The memory is released when queued work, calls on other threads and any host graph are
 done with it.
 */
devbound_status devbound_destroy(int32_t device, devbound_program program);

/*
 Allocates now all that `concurrency` calls at once will need for such inputs, whose `data` and `device` are not
 looked at. That memory is never evicted or trimmed, and further calls at once wait their turn. It also tunes the plan,
 which takes seconds the first time on a machine. It touches no state. Of a program that replays in pieces, it
 prepares the first.
 */
devbound_status devbound_program_prepare(int32_t device,
                                         devbound_program program,
                                         const struct devbound_tensor *inputs,
                                         size_t input_count,
                                         size_t concurrency);

/*
 Gets ready for `concurrency` calls at once whose shapes keep changing, in at most 10 seconds. `ranges` is like
 `input0[0] = 1..8; input0[1] = 16..384 by 8`, or NULL. A size that it leaves out goes up to the file's bound or 512.
 Calls of other shapes still work. A program whose shapes are fixed is prepared as by `devbound_program_prepare`.
 */
devbound_status devbound_program_prepare_range(int32_t device,
                                               devbound_program program,
                                               const char *ranges,
                                               size_t concurrency);

/*
 Another program over the same weights, with its state as it was at load. Either may be destroyed first.
 */
devbound_status devbound_program_clone(int32_t device, devbound_program program, devbound_program *clone);

/*
 As `devbound_program_clone`, with a copy of the present state and seed. The copy is queued on `stream`, in order
 with the calls of both programs on any stream.
 */
devbound_status devbound_program_fork(int32_t device, devbound_program program, void *stream, devbound_program *fork);

/*
 Makes `program` run what `replacement` does, with its weights and its state, and ends the handle `replacement`.
 Other threads may go on calling: each call runs one or the other. The replacement is first prepared as the program
 was. The counters go on, and pointers that last as long as the program still do. After a failure both handles are as
 they were.

 The replacement must take all inputs that the program takes, and give the same kind of outputs. Programs that share
 a state are replaced only together, with `devbound_model_replace`.
 */
devbound_status devbound_program_replace(int32_t device, devbound_program program, devbound_program replacement);

/*
 Puts the state, with that of methods which share it, back as it was at load. It is ordered with the calls before
 and after it on any stream.
 */
devbound_status devbound_program_reset(int32_t device, devbound_program program, void *stream);

/*
 Makes the random numbers of later calls repeatable, here and in methods that share the state. They are not the ones
 that PyTorch draws from the same seed. Without this, each load and clone has a seed of its own.
 */
devbound_status devbound_program_seed(int32_t device, devbound_program program, uint64_t seed);

/*
 It does not wait for the GPU, and also answers after a fatal fault.
 */
devbound_status devbound_program_get_info(int32_t device, devbound_program program, struct devbound_program_info *info);

/*
 An entry of the exporter's metadata, in the order of the keys: a .pt2's own, or a .pte's compile specs and the
 values of its constant methods. "in_spec" and "out_spec" have the whole nesting of the inputs and outputs, as
 PyTorch writes it. The strings last as long as the program.
 */
devbound_status devbound_program_get_metadata(int32_t device,
                                              devbound_program program,
                                              size_t index,
                                              const char **key,
                                              const char **value);

devbound_status devbound_program_get_input(int32_t device,
                                           devbound_program program,
                                           size_t index,
                                           struct devbound_tensor_info *info);

/*
 For dynamic shapes the ranges are a guide; `devbound_program_output_shapes` is exact.
 */
devbound_status devbound_program_get_output(int32_t device,
                                            devbound_program program,
                                            size_t index,
                                            struct devbound_tensor_info *info);

/*
 What the outputs would be for such inputs, whose `data` and `device` are not looked at. It launches nothing. It is
 `DEVBOUND_ERROR_UNSUPPORTED` where only running the model tells. An output that is `None` gets an `ndim` of -1.
 */
devbound_status devbound_program_output_shapes(int32_t device,
                                               devbound_program program,
                                               const struct devbound_tensor *inputs,
                                               size_t input_count,
                                               struct devbound_shape *shapes,
                                               size_t output_count);

/*
 Completes the shapes of a call's inputs. A size of -1, or every size of an input whose `ndim` is -1, is chosen: as the
 given sizes demand, or else as its least, from 2. The types are filled in too. Sizes that the program would not take
 are `DEVBOUND_ERROR_TENSOR_MISMATCH`, and then nothing is written.
 */
devbound_status devbound_program_input_shapes(int32_t device,
                                              devbound_program program,
                                              struct devbound_shape *shapes,
                                              size_t input_count);

/*
 As `devbound_load`, for every method of a .pte or every model of a .pt2. The options apply to each. If they name a
 `method`, the model has only that one. A declaration for one method has its name and a colon in front.
 */
devbound_status devbound_model_load(int32_t device,
                                    const char *path,
                                    const struct devbound_load_options *options,
                                    devbound_model *model);

/*
 As `devbound_model_load`, from bytes that are not needed afterwards. `weights` is the .ptd of a .pte, or else NULL.
 */
devbound_status devbound_model_load_bytes(int32_t device,
                                          const void *file,
                                          size_t file_bytes,
                                          const void *weights,
                                          size_t weights_bytes,
                                          const struct devbound_load_options *options,
                                          devbound_model *model);

/*
 As `devbound_load_delegate`, as one more method of `*model`, whose weights and state it shares. If `*model` is 0, it
 is first set to a new model. The method's name is `options->method`, with `#2` and so on after one that is taken.
 `devbound_destroy` takes the program out of the model again.
 */
devbound_status devbound_model_add_delegate(int32_t device,
                                            devbound_model *model,
                                            const void *payload,
                                            size_t payload_bytes,
                                            const struct devbound_named_data *data,
                                            const struct devbound_load_options *options,
                                            devbound_program *program);

/*
 As `devbound_destroy`. It also ends the handles of the methods.
 */
devbound_status devbound_model_destroy(int32_t device, devbound_model model);

/*
 The names of its methods, in the order of their loads. They last until a delegate is added or destroyed, or else as
 long as the model. A method that only states a constant is metadata instead.
 */
devbound_status devbound_model_list_methods(int32_t device,
                                            devbound_model model,
                                            const char *const **names,
                                            size_t *count);

/*
 The program for a method, which is the same each time. It belongs to the model: it is destroyed and replaced only
 with that and, unless it is the only one, also cloned and forked only with that.
 */
devbound_status devbound_model_get_method(int32_t device,
                                          devbound_model model,
                                          const char *name,
                                          devbound_program *program);

/*
 As `devbound_program_clone`. The methods of the clone share one new state.
 */
devbound_status devbound_model_clone(int32_t device, devbound_model model, devbound_model *clone);

/*
 As `devbound_program_fork`, for all methods.
 */
devbound_status devbound_model_fork(int32_t device, devbound_model model, void *stream, devbound_model *fork);

/*
 As `devbound_program_reset`, for all methods.
 */
devbound_status devbound_model_reset(int32_t device, devbound_model model, void *stream);

/*
 As `devbound_program_replace`, for all methods at one stroke. The handles of the model's methods stay good, and
 those of the replacement's end with it. The two must have methods of the same names.
 */
devbound_status devbound_model_replace(int32_t device, devbound_model model, devbound_model replacement);

/*
 Writes the buffers that calls update, and the seed, as safetensors. It is ordered with the calls before and after it
 on any stream, and waits for `stream`. A file that is there already is replaced at one stroke, or else stays as it
 was.
 */
devbound_status devbound_state_save(int32_t device, devbound_owner owner, const char *path, void *stream);

/*
 As `devbound_state_save`, into CPU memory. `bytes` gets the size, even if `capacity` is refused as too small. With
 a NULL `to` and a `capacity` of 0 it does only that. The size grows when a call first writes another buffer.
 */
devbound_status devbound_state_save_bytes(int32_t device,
                                          devbound_owner owner,
                                          void *to,
                                          size_t capacity,
                                          size_t *bytes,
                                          void *stream);

/*
 Takes a state that was saved from the same model file, in any process and on any GPU. A state of another model, of
 other updated weights or of other methods, and a cut or damaged file, are `DEVBOUND_ERROR_INVALID_FILE`, and the
 present state then stays as it is. It is ordered with the calls before and after it on any stream, and waits for
 `stream`.
 */
devbound_status devbound_state_restore(int32_t device, devbound_owner owner, const char *path, void *stream);

/*
 As `devbound_state_restore`, from CPU memory that is not needed afterwards.
 */
devbound_status devbound_state_restore_bytes(int32_t device,
                                             devbound_owner owner,
                                             const void *from,
                                             size_t bytes,
                                             void *stream);

/*
 Tells `callback` of each weight and buffer on the GPU, in the order of their names.
 */
devbound_status devbound_weights_list(int32_t device,
                                      devbound_owner owner,
                                      devbound_weight_callback callback,
                                      void *user);

/*
 Changes all the named weights or none, while other threads go on calling. Each tensor has its weight's type and
 shape, in CPU or device memory with any strides. It waits for `stream`, on which it reads them.

 Each call sees all old or all new weights, and one that begins after this has returned sees the new. The state
 stays. Clones and forks from before it, and graphs that the host has captured, keep the old weights.

 An unknown name is `DEVBOUND_ERROR_NOT_FOUND`, and a new value for a fixed weight is `DEVBOUND_ERROR_UNSUPPORTED`.
 */
devbound_status devbound_weights_update(int32_t device,
                                        devbound_owner owner,
                                        const char *const *names,
                                        const struct devbound_tensor *tensors,
                                        size_t count,
                                        void *stream);

/*
 As `devbound_weights_update`, with all the tensors of a safetensors file, of a sharded checkpoint, or of a .ptd from
 another export of the same program. For a sharded checkpoint, `path` is its .safetensors.index.json or its folder.
 One shard by itself is `DEVBOUND_ERROR_INVALID_ARGUMENT`.
 */
devbound_status devbound_weights_update_file(int32_t device, devbound_owner owner, const char *path);

/*
 The same from one safetensors file or .ptd in CPU memory, which is not needed afterwards.
 */
devbound_status devbound_weights_update_bytes(int32_t device, devbound_owner owner, const void *from, size_t bytes);

/*
 Device memory, aligned to 256 bytes, for work that is queued on `stream` or ordered after it. 0 bytes give NULL.
 */
devbound_status devbound_alloc(int32_t device, size_t bytes, void *stream, void **pointer);

/*
 As `devbound_alloc`, aligned to a power of two. 0 means 256.
 */
devbound_status devbound_alloc_aligned(int32_t device, size_t bytes, size_t alignment, void *stream, void **pointer);

/*
 Frees a block after the work queued on `stream` so far. Any other stream that used the block, the one that it was
 allocated on included, must be ordered before that or named to `devbound_record_use`. NULL is ignored.
 */
devbound_status devbound_free(int32_t device, void *pointer, void *stream);

/*
 Says that the work already queued on `stream` uses the block around `pointer`, which is then not handed out again
 until that work is done. Call it after queuing. `device` is the GPU of `stream`. The block may be another GPU's, or
 pinned.
 */
devbound_status devbound_record_use(int32_t device, const void *pointer, void *stream);

/*
 Device memory that any stream may use at once, as from `cudaMalloc`. `alignment` is a power of two; 0 means 256.
 */
devbound_status devbound_alloc_unordered(int32_t device, size_t bytes, size_t alignment, void **pointer);

/*
 Frees any block after all the work queued on its GPU so far. It does not wait, but the later allocation that reuses
 such blocks waits once for the whole GPU. NULL is ignored.
 */
devbound_status devbound_free_unordered(int32_t device, void *pointer);

/*
 Pinned CPU memory, aligned to 256 bytes, which every GPU can reach. It ends with the shutdown of `device`.
 */
devbound_status devbound_host_alloc(int32_t device, size_t bytes, void **pointer);

/*
 Frees pinned memory after all the work queued on `device` so far. NULL is ignored.
 */
devbound_status devbound_host_free(int32_t device, void *pointer);

/*
 Copies in any direction, on `stream`. Between two GPUs, `device` is either of them. Pageable memory is read or
 written during the call; pinned memory is stream-ordered. The ranges must not overlap.
 */
devbound_status devbound_copy(int32_t device, void *to, const void *from, size_t bytes, void *stream);

/*
 Sets `bytes` of device, pinned or managed memory to `value`, on `stream`.
 */
devbound_status devbound_memset(int32_t device, void *to, uint8_t value, size_t bytes, void *stream);

/*
 Gives the driver back all cached memory, and that of replay plans which are idle and not prepared. It may wait for
 the GPU.
 */
devbound_status devbound_trim(int32_t device);

/*
 Limits the device memory that devbound reserves; 0 lifts the limit. Blocks in use stay, even above it.
 */
devbound_status devbound_set_memory_limit(int32_t device, size_t bytes);

/*
 It does not wait for the GPU, and also answers after a fatal fault.
 */
devbound_status devbound_memory_get_stats(int32_t device, struct devbound_memory_stats *stats);

/*
 Makes a non-blocking `CUstream`, which any CUDA call takes. Allocating and executing are fastest on these, because
 devbound knows how long they live. Destroy it only with `devbound_stream_destroy`.
 */
devbound_status devbound_stream_create(int32_t device, void **stream);

/*
 Does not wait: the work queued on the stream still runs.
 */
devbound_status devbound_stream_destroy(int32_t device, void *stream);

/*
 Waits for the work queued on `stream`. It reports no call's bad index, since each call has its own verdict.
 */
devbound_status devbound_synchronize(int32_t device, void *stream);

/*
 As `devbound_synchronize`, or `DEVBOUND_ERROR_TIMEOUT` after `microseconds`. With 0 it only asks.
 */
devbound_status devbound_synchronize_for(int32_t device, void *stream, uint64_t microseconds);

/*
 An event that was never recorded counts as passed. Events cannot be used in a capture.
 */
devbound_status devbound_event_create(int32_t device, devbound_event *event);

/*
 A failure that no wait has given yet is logged as a warning.
 */
devbound_status devbound_event_destroy(int32_t device, devbound_event event);

/*
 Moves the event to the end of the work queued on `stream`.
 */
devbound_status devbound_event_record(int32_t device, devbound_event event, void *stream);

/*
 Waits until the event has passed, or gives `DEVBOUND_ERROR_TIMEOUT` after `microseconds`. With 0 it only asks.

 After `devbound_submit` it gives that call's verdict, as often as it is asked. If the event is used again before a wait
 has given a failure, it keeps that failure, and each wait gives the oldest such one first.
 */
devbound_status devbound_event_wait(int32_t device, devbound_event event, uint64_t microseconds);

/*
 Makes later work on `stream`, which is on `device`, wait for an event of any GPU.
 */
devbound_status devbound_stream_wait_event(int32_t device, void *stream, devbound_event event);

/*
 Loads PTX, a cubin or a fatbin from a file. A compile error's message has the driver's log.
 */
devbound_status devbound_module_load(int32_t device, const char *path, devbound_module *module);

/*
 As `devbound_module_load`, from bytes that are not needed afterwards. PTX needs no final NUL.
 */
devbound_status devbound_module_load_bytes(int32_t device, const void *image, size_t bytes, devbound_module *module);

/*
 Ends the module's handle and those of its kernels. It waits for the GPU. The code stays for any host graph that
 has captured a launch.
 */
devbound_status devbound_module_unload(int32_t device, devbound_module module);

/*
 Finds a kernel by its name in the image, which for C++ is the mangled one. An unknown name's message lists those
 that exist.
 */
devbound_status devbound_module_get_kernel(int32_t device,
                                           devbound_module module,
                                           const char *name,
                                           devbound_kernel *kernel);

/*
 Queues a kernel on `stream`, once the arguments match its parameters, the configuration is within the GPU's limits,
 and every pointer is in that GPU's memory, pinned, managed, or in that of a peer enabled through devbound.
 */
devbound_status devbound_launch(int32_t device,
                                devbound_kernel kernel,
                                const struct devbound_launch_config *config,
                                const struct devbound_arg *args,
                                size_t arg_count,
                                void *stream);

/*
 Offers an operator to every later load in the process, on any GPU. It needs no `devbound_init`. Its functions and `user`
 must stay valid until it is unregistered and the programs that were loaded meanwhile are destroyed.
 */
devbound_status devbound_operator_register(const struct devbound_operator *definition);

/*
 Programs that are already loaded go on using it.
 */
devbound_status devbound_operator_unregister(const char *name);

/*
 Makes `call->results[index]`, from within the function that was given `call`, on its thread. It gets the type, the shape
 and the strides of `like`, and is on the host if that is, or else on the model's GPU. The model's kernels assume those
 that the operator's fake function gave at export, and nothing checks them.
 */
devbound_status devbound_operator_make_result(struct devbound_operator_call *call,
                                              size_t index,
                                              const struct devbound_tensor *like);

/*
 Pass `DEVBOUND_API_VERSION`. Returns a static table, or NULL if the library is older than that version.
 */
const struct devbound_api *devbound_get_api(uint32_t version);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* DEVBOUND_H */
