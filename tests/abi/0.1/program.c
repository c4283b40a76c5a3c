/* A user of version 0.1, which calls every function of the header beside it. Neither file is ever edited.
   Its argument is the et16-mlp folder. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "devbound.h"

#define EXPECT(fact) \
    ((fact) ? (void)0 : (fprintf(stderr, "line %d: %s; %s\n", __LINE__, #fact, devbound_last_error()), exit(1)))
#define OK(call) EXPECT((call) == DEVBOUND_OK)
#define NAMED(status) EXPECT(!strcmp(devbound_status_name(status), #status))
#define IN_TABLE(name) EXPECT(api->name == devbound_##name)

/* A struct that the library fills, and bytes after it that a later, longer struct must leave alone. */
#define GUARDED(type, name) struct { type it; char after[64]; } name = {{.size = sizeof(type)}, "untouched"}
#define UNTOUCHED(name) EXPECT(name.it.size == sizeof name.it && !strcmp(name.after, "untouched"))

static const char PTX[] =
    ".version 6.0\n.target sm_70\n.address_size 64\n"
    ".visible .entry add(.param .u64 to, .param .u64 from, .param .u32 addend) {\n"
    ".reg .b32 %r<2>; .reg .b64 %rd<2>;\n"
    "ld.param.u64 %rd0, [to]; ld.param.u64 %rd1, [from]; ld.param.u32 %r0, [addend];\n"
    "ld.u32 %r1, [%rd1]; add.u32 %r1, %r1, %r0; st.u32 [%rd0], %r1; ret;\n}\n";

static int32_t gpu;
static void *stream;
static const char *folder;

static const char *path_of(const char *name) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static void *contents(const char *name, size_t *bytes) {
    FILE *file = fopen(path_of(name), "rb");
    EXPECT(file && !fseek(file, 0, SEEK_END));
    void *data = malloc(*bytes = (size_t)ftell(file));
    rewind(file);
    EXPECT(data && fread(data, 1, *bytes, file) == *bytes && !fclose(file));
    return data;
}

static void on_log(void *user, int32_t level, const char *message) {
    *(int *)user += level == DEVBOUND_LOG_DEBUG && strstr(message, "devbound_health");
}

static void on_progress(void *user, uint64_t done, uint64_t total) {
    if (done == total) *(uint64_t *)user = total;
}

static devbound_status on_get(void *user, const char *key, const void **data, size_t *bytes) {
    *(int *)user = !strcmp(key, "forward_so_blob") && data && bytes;
    return DEVBOUND_ERROR_NOT_FOUND;
}

static void statuses_and_table(void) {
    const devbound_api *api = devbound_get_api(DEVBOUND_API_VERSION);
    EXPECT(api && api->size >= sizeof *api && strchr(devbound_version(), '.'));
    NAMED(DEVBOUND_OK); NAMED(DEVBOUND_ERROR_INVALID_ARGUMENT); NAMED(DEVBOUND_ERROR_NO_DRIVER);
    NAMED(DEVBOUND_ERROR_NO_SUCH_DEVICE); NAMED(DEVBOUND_ERROR_NOT_INITIALIZED); NAMED(DEVBOUND_ERROR_WRONG_DEVICE);
    NAMED(DEVBOUND_ERROR_INVALID_HANDLE); NAMED(DEVBOUND_ERROR_INVALID_POINTER); NAMED(DEVBOUND_ERROR_TENSOR_MISMATCH);
    NAMED(DEVBOUND_ERROR_OUT_OF_MEMORY); NAMED(DEVBOUND_ERROR_NOT_FOUND); NAMED(DEVBOUND_ERROR_INVALID_FILE);
    NAMED(DEVBOUND_ERROR_UNSUPPORTED); NAMED(DEVBOUND_ERROR_WRONG_ARCHITECTURE); NAMED(DEVBOUND_ERROR_CAPTURE);
    NAMED(DEVBOUND_ERROR_TIMEOUT); NAMED(DEVBOUND_ERROR_FAULT); NAMED(DEVBOUND_ERROR_CONTEXT_RESET);
    NAMED(DEVBOUND_ERROR_FORKED); NAMED(DEVBOUND_ERROR_MODEL); NAMED(DEVBOUND_ERROR_DRIVER);
    NAMED(DEVBOUND_ERROR_INTERNAL);

    IN_TABLE(version); IN_TABLE(last_error); IN_TABLE(status_name); IN_TABLE(set_log_callback); IN_TABLE(device_count);
    IN_TABLE(device_get_info); IN_TABLE(device_find); IN_TABLE(device_current); IN_TABLE(init); IN_TABLE(shutdown);
    IN_TABLE(health); IN_TABLE(enable_peer_access); IN_TABLE(scope_enter); IN_TABLE(scope_leave);
    IN_TABLE(check_pointer); IN_TABLE(check_stream); IN_TABLE(load); IN_TABLE(load_bytes); IN_TABLE(load_delegate);
    IN_TABLE(execute); IN_TABLE(destroy); IN_TABLE(program_get_info); IN_TABLE(program_get_input);
    IN_TABLE(program_get_output); IN_TABLE(program_output_shapes); IN_TABLE(program_prepare); IN_TABLE(program_clone);
    IN_TABLE(program_reset); IN_TABLE(program_seed); IN_TABLE(tensor_release); IN_TABLE(alloc); IN_TABLE(alloc_aligned);
    IN_TABLE(free); IN_TABLE(record_use); IN_TABLE(alloc_unordered); IN_TABLE(free_unordered); IN_TABLE(host_alloc);
    IN_TABLE(host_free); IN_TABLE(copy); IN_TABLE(memset); IN_TABLE(trim); IN_TABLE(set_memory_limit);
    IN_TABLE(memory_get_stats); IN_TABLE(stream_create); IN_TABLE(stream_destroy); IN_TABLE(synchronize);
    IN_TABLE(synchronize_for); IN_TABLE(event_create); IN_TABLE(event_destroy); IN_TABLE(event_record);
    IN_TABLE(event_wait); IN_TABLE(stream_wait_event); IN_TABLE(module_load); IN_TABLE(module_load_bytes);
    IN_TABLE(module_unload); IN_TABLE(module_get_kernel); IN_TABLE(launch);
}

static void devices(void) {
    int32_t count, found;
    int logged = 0;
    GUARDED(devbound_device_info, info);
    OK(devbound_device_count(&count));
    gpu = count - 1;
    OK(devbound_device_get_info(gpu, &info.it));
    UNTOUCHED(info);
    EXPECT(info.it.name[0] && info.it.memory_bytes >> 20 && info.it.architecture == 90 && info.it.multiprocessors > 0);
    EXPECT(devbound_device_find(info.it.uuid, &found) == DEVBOUND_OK && found == gpu);

    OK(devbound_set_log_callback(on_log, &logged, DEVBOUND_LOG_DEBUG));
    EXPECT(devbound_health(gpu) == DEVBOUND_ERROR_NOT_INITIALIZED && logged == 1);
    OK(devbound_set_log_callback(NULL, NULL, DEVBOUND_LOG_ERROR));

    devbound_init_options options = {sizeof options, (size_t)1 << 30};
    OK(devbound_init(gpu, &options));
    EXPECT(devbound_enable_peer_access(gpu, count) == DEVBOUND_ERROR_NO_SUCH_DEVICE);
    OK(devbound_scope_enter(gpu));
    EXPECT(devbound_device_current(&found) == DEVBOUND_OK && found == gpu);
    OK(devbound_scope_leave(gpu));
    OK(devbound_stream_create(gpu, &stream));
    OK(devbound_check_stream(gpu, stream));
}

static void memory_and_events(void) {
    void *block, *aligned, *unordered, *pinned;
    devbound_event event;
    GUARDED(devbound_memory_stats, stats);
    OK(devbound_alloc(gpu, 256, stream, &block));
    EXPECT(devbound_alloc_aligned(gpu, 256, 4096, stream, &aligned) == DEVBOUND_OK && (uintptr_t)aligned % 4096 == 0);
    OK(devbound_alloc_unordered(gpu, 256, 0, &unordered));
    OK(devbound_memory_get_stats(gpu, &stats.it));
    UNTOUCHED(stats);
    EXPECT(stats.it.blocks_in_use == 3 && stats.it.in_use_bytes == 768 && stats.it.limit_bytes == (size_t)1 << 30);
    OK(devbound_check_pointer(gpu, block, 256));

    OK(devbound_host_alloc(gpu, 256, &pinned));
    OK(devbound_memset(gpu, block, 7, 256, stream));
    OK(devbound_copy(gpu, pinned, block, 256, stream));
    OK(devbound_record_use(gpu, block, stream));
    OK(devbound_event_create(gpu, &event));
    OK(devbound_event_record(gpu, event, stream));
    OK(devbound_stream_wait_event(gpu, NULL, event));
    OK(devbound_event_wait(gpu, event, DEVBOUND_FOREVER));
    EXPECT(((char *)pinned)[255] == 7);
    OK(devbound_event_destroy(gpu, event));

    OK(devbound_host_free(gpu, pinned));
    OK(devbound_free_unordered(gpu, unordered));
    OK(devbound_free(gpu, aligned, stream));
    OK(devbound_free(gpu, block, stream));
    OK(devbound_synchronize_for(gpu, stream, DEVBOUND_FOREVER));
    OK(devbound_trim(gpu));
    OK(devbound_set_memory_limit(gpu, 0));
}

static void kernels(void) {
    devbound_module module;
    devbound_kernel kernel;
    uint32_t value = 21;
    devbound_tensor cell = {NULL, {DEVBOUND_DEVICE_CUDA, gpu}, 0, {DEVBOUND_DTYPE_UINT, 32, 1}, NULL, NULL, 0};
    EXPECT(devbound_module_load(gpu, path_of("cases.json"), &module) == DEVBOUND_ERROR_INVALID_FILE);
    OK(devbound_module_load_bytes(gpu, PTX, sizeof PTX, &module));
    OK(devbound_module_get_kernel(gpu, module, "add", &kernel));
    OK(devbound_alloc(gpu, 4, stream, &cell.data));
    OK(devbound_copy(gpu, cell.data, &value, 4, stream));
    devbound_launch_config config = {sizeof config, {1, 1, 1}, {1, 1, 1}, 0};
    devbound_arg args[] = {
        {DEVBOUND_ARG_POINTER, cell.data, 4}, {DEVBOUND_ARG_TENSOR, &cell, 0}, {DEVBOUND_ARG_VALUE, &value, 4}};
    OK(devbound_launch(gpu, kernel, &config, args, 3, stream));
    EXPECT(devbound_copy(gpu, &value, cell.data, 4, stream) == DEVBOUND_OK && value == 42);
    OK(devbound_free(gpu, cell.data, stream));
    OK(devbound_module_unload(gpu, module));
}

static void run(devbound_program program) {
    size_t bytes;
    int64_t shape[] = {1, 8}, strides[] = {8, 1};
    float *data = contents("call0_in0.bin", &bytes), *expected = contents("call0_out0.bin", &bytes), actual[4];
    devbound_tensor input = {data, {DEVBOUND_DEVICE_CPU, 0}, 2, {DEVBOUND_DTYPE_FLOAT, 32, 1}, shape, strides, 0};
    devbound_tensor output = {0};
    devbound_shape predicted;
    OK(devbound_program_output_shapes(gpu, program, &input, 1, &predicted, 1));
    EXPECT(predicted.ndim == 2 && predicted.dtype.bits == 32 && predicted.shape[1] == 4);
    OK(devbound_program_prepare(gpu, program, &input, 1, 1));
    OK(devbound_program_seed(gpu, program, 1));
    OK(devbound_program_reset(gpu, program, stream));
    OK(devbound_execute(gpu, program, &input, 1, &output, 1, stream));
    EXPECT(output.device.device_type == DEVBOUND_DEVICE_CUDA && output.device.device_id == gpu && output.shape[1] == 4);
    OK(devbound_copy(gpu, actual, output.data, sizeof actual, stream));
    for (int i = 0; i < 4; ++i) EXPECT(actual[i] - expected[i] < 0.01f && expected[i] - actual[i] < 0.01f);
    OK(devbound_tensor_release(gpu, &output, stream));

    GUARDED(devbound_program_info, info);
    GUARDED(devbound_tensor_info, tensor);
    OK(devbound_program_get_info(gpu, program, &info.it));
    EXPECT(info.it.input_count == 1 && info.it.output_count == 1 && info.it.calls == 1 && !info.it.why_not_replayed);
    EXPECT(devbound_program_get_input(gpu, program, 0, &tensor.it) == DEVBOUND_OK && tensor.it.min_shape[1] == 8);
    EXPECT(devbound_program_get_output(gpu, program, 0, &tensor.it) == DEVBOUND_OK && tensor.it.max_shape[1] == 4);
    UNTOUCHED(info);
    UNTOUCHED(tensor);
    OK(devbound_destroy(gpu, program));
    free(data);
    free(expected);
}

static void programs(void) {
    devbound_program program, clone;
    uint64_t uploaded = 0;
    devbound_load_options options = {sizeof options, DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2, "forward", NULL, 0,
                                     NULL, 0, 4, 1 << 20, 2, on_progress, &uploaded};
    EXPECT(devbound_load(gpu, path_of("model.pte"), &options, &program) == DEVBOUND_OK && uploaded > 0);
    OK(devbound_program_clone(gpu, program, &clone));
    run(program);
    run(clone);

    size_t model_bytes, weights_bytes;
    void *model = contents("model.pte", &model_bytes), *weights = contents("aoti_cuda_blob.ptd", &weights_bytes);
    OK(devbound_load_bytes(gpu, model, model_bytes, weights, weights_bytes, NULL, &program));
    free(model);
    free(weights);
    run(program);

    int asked = 0;
    devbound_named_data data = {sizeof data, &asked, on_get, NULL};
    EXPECT(devbound_load_delegate(gpu, "", 0, &data, &options, &program) == DEVBOUND_ERROR_NOT_FOUND && asked);
}

int main(int count, char **arguments) {
    EXPECT(count == 2);
    folder = arguments[1];
    statuses_and_table();
    devices();
    memory_and_events();
    kernels();
    programs();
    OK(devbound_synchronize(gpu, stream));
    OK(devbound_stream_destroy(gpu, stream));
    OK(devbound_shutdown(gpu));
    return 0;
}
