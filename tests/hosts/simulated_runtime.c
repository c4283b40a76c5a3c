/* Preloaded in the place of CUDA 13's runtime, which cannot run on the simulator. It has what PyTorch needs for its
 * allocators, copies, streams and graphs. PyTorch's kernels are machine code, so their launches are dropped. */
#include <stddef.h>
#include <stdint.h>

/* The runtime shares the driver's handles, and its numbers for statuses and flags. */
typedef void *handle;
int cuInit(unsigned), cuDeviceGetCount(int *), cuDeviceTotalMem_v2(size_t *, int), cuDriverGetVersion(int *);
int cuDevicePrimaryCtxRetain(handle *, int), cuCtxSetCurrent(handle), cuCtxGetDevice(int *), cuCtxSynchronize(void);
int cuMemAlloc_v2(void **, size_t), cuMemFree_v2(void *), cuMemGetInfo_v2(size_t *, size_t *);
int cuMemHostAlloc(void **, size_t, unsigned), cuMemFreeHost(void *),
    cuMemcpyAsync(void *, const void *, size_t, handle);
int cuStreamCreate(handle *, unsigned), cuStreamSynchronize(handle), cuStreamQuery(handle);
int cuStreamWaitEvent(handle, handle, unsigned), cuEventCreate(handle *, unsigned), cuEventRecord(handle, handle);
int cuEventQuery(handle), cuEventSynchronize(handle), cuEventDestroy_v2(handle);
int cuStreamBeginCapture_v2(handle, int), cuStreamEndCapture(handle, handle *), cuStreamIsCapturing(handle, int *);
int cuStreamGetCaptureInfo_v2(handle, int *, uint64_t *, handle *, void *, size_t *),
    cuThreadExchangeStreamCaptureMode(int *);
int cuGraphGetNodes(handle, handle *, size_t *), cuGraphInstantiateWithFlags(handle *, handle, uint64_t);
int cuGraphLaunch(handle, handle), cuGraphDestroy(handle), cuGraphExecDestroy(handle);

static __thread int current_device;

int cudaSetDevice(int device) {
    handle context;
    int status = cuInit(0);
    if (!status) status = cuDevicePrimaryCtxRetain(&context, device);
    if (!status) current_device = device;
    return status ? status : cuCtxSetCurrent(context);
}

int cudaGetDevice(int *device) {
    *device = current_device;
    return 0;
}

static int ensure_context(void) {
    int device;
    return cuCtxGetDevice(&device) ? cudaSetDevice(current_device) : 0;
}

#define FORWARD(declaration, call)     \
    int declaration {                  \
        int status = ensure_context(); \
        return status ? status : call; \
    }

FORWARD(cudaDeviceSynchronize(void), cuCtxSynchronize())
FORWARD(cudaMalloc(void **pointer, size_t bytes), cuMemAlloc_v2(pointer, bytes))
FORWARD(cudaFree(void *pointer), pointer ? cuMemFree_v2(pointer) : 0)
FORWARD(cudaHostAlloc(void **pointer, size_t bytes, unsigned flags), cuMemHostAlloc(pointer, bytes, flags))
FORWARD(cudaFreeHost(void *pointer), cuMemFreeHost(pointer))
FORWARD(cudaMemGetInfo(size_t *available, size_t *total), cuMemGetInfo_v2(available, total))
FORWARD(cudaMemcpyAsync(void *to, const void *from, size_t bytes, int kind, handle on),
        cuMemcpyAsync(to, from, bytes, on))
FORWARD(cudaStreamCreateWithPriority(handle *stream, unsigned flags, int priority), cuStreamCreate(stream, flags))
FORWARD(cudaStreamSynchronize(handle stream), cuStreamSynchronize(stream))
FORWARD(cudaStreamQuery(handle stream), cuStreamQuery(stream))
FORWARD(cudaStreamWaitEvent(handle stream, handle event, unsigned flags), cuStreamWaitEvent(stream, event, flags))
FORWARD(cudaEventCreateWithFlags(handle *event, unsigned flags), cuEventCreate(event, flags))
FORWARD(cudaEventRecord(handle event, handle stream), cuEventRecord(event, stream))
FORWARD(cudaEventRecordWithFlags(handle event, handle stream, unsigned flags), cuEventRecord(event, stream))
FORWARD(cudaEventQuery(handle event), cuEventQuery(event))
FORWARD(cudaEventSynchronize(handle event), cuEventSynchronize(event))
FORWARD(cudaEventDestroy(handle event), cuEventDestroy_v2(event))
FORWARD(cudaStreamBeginCapture(handle stream, int mode), cuStreamBeginCapture_v2(stream, mode))
FORWARD(cudaStreamEndCapture(handle stream, handle *graph), cuStreamEndCapture(stream, graph))
FORWARD(cudaStreamIsCapturing(handle stream, int *state), cuStreamIsCapturing(stream, state))
FORWARD(cudaStreamGetCaptureInfo(handle stream, int *state, uint64_t *id, handle *graph),
        cuStreamGetCaptureInfo_v2(stream, state, id, graph, NULL, NULL))
FORWARD(cudaThreadExchangeStreamCaptureMode(int *mode), cuThreadExchangeStreamCaptureMode(mode))
FORWARD(cudaGraphGetNodes(handle graph, handle *nodes, size_t *count), cuGraphGetNodes(graph, nodes, count))
FORWARD(cudaGraphInstantiateWithFlags(handle *made, handle graph, uint64_t flags),
        cuGraphInstantiateWithFlags(made, graph, 0))
FORWARD(cudaGraphLaunch(handle executable, handle stream), cuGraphLaunch(executable, stream))
FORWARD(cudaGraphDestroy(handle graph), cuGraphDestroy(graph))
FORWARD(cudaGraphExecDestroy(handle executable), cuGraphExecDestroy(executable))

int cudaGetDeviceCount(int *count) {
    int status = cuInit(0);
    return status ? status : cuDeviceGetCount(count);
}

int cudaDriverGetVersion(int *version) { return cuDriverGetVersion(version); }

/* The start of cudaDeviceProp. */
typedef struct {
    char name[256], identifiers[32];
    size_t memory_bytes, shared_bytes;
    int registers, warp_size;
    size_t pitch;
    int block_threads, block[3], grid[3];
    size_t constant_bytes;
    int major, minor;
} properties;

int cudaGetDeviceProperties(properties *out, int device) {
    *out = (properties){.name = "simulated", .warp_size = 32, .block_threads = 1024, .major = 9};
    return cuDeviceTotalMem_v2(&out->memory_bytes, device);
}

int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -1;
    return 0;
}

int cudaGetLastError(void) { return 0; }

/* The code that nvcc generates skips a launch for which this fails. */
int __cudaPushCallConfiguration(void) { return 1; }
