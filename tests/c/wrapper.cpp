// Uses devbound.hpp on the last GPU; built with and without exceptions. Arguments: a check, and the file that it needs.
#include <cmath>
#include <devbound.hpp>
#include <fstream>
#include <numeric>

using namespace devbound;

#define EXPECT(...) \
    ((__VA_ARGS__) ? void() : (std::fprintf(stderr, "line %d: %s\n", __LINE__, #__VA_ARGS__), std::exit(1)))

template <class... T>
constexpr bool move_only = ((std::is_nothrow_move_constructible_v<T> && std::is_nothrow_move_assignable_v<T> &&
                             !std::is_copy_constructible_v<T> && !std::is_copy_assignable_v<T>) && ...);
static_assert(move_only<Device, Program, Buffer, Stream, Kernel, Module, Output, Model, Event, HostBuffer, Scope>);
static_assert(dtype_of<bool>().code == DEVBOUND_DTYPE_BOOL && dtype_of<uint16_t>().code == DEVBOUND_DTYPE_UINT);
static_assert(dtype_of<int64_t>().code == DEVBOUND_DTYPE_INT && dtype_of<double>().bits == 64);

static size_t blocks_in_use(const Device &gpu) { return gpu.memory_stats()->blocks_in_use; }

static std::string read_file(const std::string &path) {
    std::ifstream file(path);
    return {std::istreambuf_iterator<char>(file), {}};
}

static std::vector<float> read_floats(const std::string &path, size_t count) {
    std::vector<float> values(count);
    EXPECT(std::ifstream(path).read(reinterpret_cast<char *>(values.data()), static_cast<long>(count * sizeof(float))));
    return values;
}

static void model(int32_t ordinal, const std::string &folder) {
    const auto input = read_floats(folder + "/call0_in0.bin", 8), expected = read_floats(folder + "/call0_out0.bin", 4);
    const Tensor tensor = Tensor::host(input.data(), {1, 8});
    auto gpu = Device::open(ordinal).value();
    auto program = gpu.load(folder + "/model.pte").value();
    std::vector<float> output(4);
    program.execute({tensor}, {Tensor::host(output.data(), {1, 4})}).value();
    for (size_t i = 0; i < 4; ++i) EXPECT(std::abs(output[i] - expected[i]) < 1e-2f);
    EXPECT(program.info()->calls == 1 && program.input(0)->max_shape[1] == 8 && program.output(0)->max_shape[1] == 4);

    // The output outlives the clone and the stream that made it.
    auto outputs = program.clone()->run({tensor}, gpu.create_stream().value()).value();
    EXPECT(outputs.size() == 1 && outputs[0].tensor().shape() == Tensor::Sizes{1, 4});
    EXPECT(outputs[0].to_host<float>().value() == output);
    EXPECT(outputs[0].to_host<int32_t>().status() == DEVBOUND_ERROR_TENSOR_MISMATCH);

    auto buffer = gpu.alloc(32).value();
    buffer.copy_from(input.data(), 32).value();
    EXPECT(program.reset() && program.seed(1));
    EXPECT(program.run({buffer.tensor(dtype_of<float>(), {1, 8})})->at(0).to_host<float>().value() == output);

    {
        auto pinned = gpu.alloc_host(16).value();
        auto done = gpu.create_event().value();
        const Tensor result = pinned.tensor(dtype_of<float>(), {1, 4});
        EXPECT(program.submit({tensor}, {result}, {}, done) && done.wait() && program.check());
        EXPECT(std::equal(output.begin(), output.end(), static_cast<float *>(pinned.get())));
        const auto told = std::make_shared<int>(0);
        const auto tell = [told](Result<> outcome) { *told += outcome ? 1 : 100; };
        EXPECT(program.submit({tensor}, {result}, {}, tell) && !program.submit({tensor}, {}, {}, tell));
        EXPECT(gpu.synchronize() && *told == 1 && told.use_count() == 2);
        auto own = gpu.alloc(16).value();
        const auto give = [&](size_t, const devbound_shape &shape) { return shape.shape[1] == 4 ? own.get() : nullptr; };
        EXPECT(program.submit_with_allocator({tensor}, {}, done, give) && done.wait());
        std::vector<float> values(4);
        EXPECT(gpu.copy(values.data(), own.get(), 16) && values == output);
    }

    EXPECT(program.run({Tensor::host(input.data(), {1, 7})}).status() == DEVBOUND_ERROR_TENSOR_MISMATCH);
    EXPECT(program.run({Tensor::host(input.data(), {1, 8}, {1})}).status() == DEVBOUND_ERROR_INVALID_ARGUMENT);
    EXPECT(program.execute({tensor}, {devbound_tensor{}}).status() == DEVBOUND_ERROR_INVALID_ARGUMENT);

    EXPECT(program.input_shapes({{-1, {}, {}}})->at(0).shape[1] == 8);
    EXPECT(program.output_shapes({tensor})->at(0).shape[1] == 4 && program.prepare({tensor}, 2));
    EXPECT(program.metadata()->at("method_name") == "forward" && program.input(0)->path == std::string("input0"));

    const char *name = program.input(0)->name;
    const uint64_t calls = program.info()->calls;
    auto next = gpu.load_bytes(read_file(folder + "/model.pte"), read_file(folder + "/aoti_cuda_blob.ptd")).value();
    EXPECT(program.replace(std::move(next)) && !next.get() && program.info()->calls == calls);
    EXPECT(program.input(0)->name == name && program.fork()->run({tensor})->at(0).to_host<float>().value() == output);

    devbound_named_data nothing{};
    nothing.get = [](void *, const char *, const void **, size_t *) { return DEVBOUND_ERROR_NOT_FOUND; };
    EXPECT(gpu.load_delegate("", nothing).status() == DEVBOUND_ERROR_NOT_FOUND);
}

// `forward` adds its input times the weight `scale` to a total, which `peek` gives for an input of zeros.
static void serving(int32_t ordinal, const std::string &folder) {
    const std::vector<float> zeros(16), ones(16, 1);
    auto call = [](const Model &model, const char *method, const std::vector<float> &input) {
        return model.method(method)->run({Tensor::host(input.data(), {16})})->at(0).to_host<float>().value();
    };
    auto gpu = Device::open(ordinal).value();
    auto model = gpu.load_model(folder + "/model.pte").value();
    EXPECT(model.method_names().value() == std::vector<std::string>{"forward", "peek"});
    EXPECT(model.method("decode").status() == DEVBOUND_ERROR_NOT_FOUND);
    const auto weights = model.weights().value();
    EXPECT(weights.size() == 2 && weights[0].name == "scale" && weights[0].shape == Tensor::Sizes{16});
    EXPECT(weights[0].why_fixed.empty() && weights[1].is_state);

    const auto first = call(model, "peek", zeros);
    EXPECT(model.update_weights({{"scale", Tensor::host(ones.data(), {16})}}));
    call(model, "forward", ones);
    const auto second = call(model, "peek", zeros);
    EXPECT(second[3] == first[3] + 1 && call(model.clone().value(), "peek", zeros) == first);

    const std::string saved = model.save_state_bytes().value();
    EXPECT(model.reset() && call(model, "peek", zeros) == first);
    EXPECT(model.restore_state_bytes(saved) && call(model, "peek", zeros) == second);
    EXPECT(model.save_state("/absent/state").status() == DEVBOUND_ERROR_NOT_FOUND);
    EXPECT(model.restore_state(folder + "/model.pte").status() == DEVBOUND_ERROR_INVALID_FILE);

    // Each fork frees the one before it.
    size_t blocks = 0;
    for (int generation = 0; generation < 4; ++generation) {
        model = model.fork().value();
        EXPECT(call(model, "peek", zeros) == second && gpu.synchronize() && gpu.trim());
        EXPECT(generation == 0 || blocks == blocks_in_use(gpu));
        blocks = blocks_in_use(gpu);
    }

    const std::string ptd = folder + "/aoti_cuda_blob.ptd";
    EXPECT(model.update_weights_from_file(ptd) && model.update_weights_from_bytes(read_file(ptd)));
    const auto peek = model.method("peek").value();
    EXPECT(model.replace(gpu.load_model_bytes(read_file(folder + "/model.pte"), read_file(ptd)).value()));
    EXPECT(peek.run({Tensor::host(zeros.data(), {16})})->at(0).to_host<float>().value() == first);
}

static void device(int32_t ordinal) {
    using std::chrono::seconds;
    EXPECT(device_count().value() == ordinal + 1 && find_device(device_info(ordinal)->uuid).value() == ordinal);
    EXPECT(api()->version() == version() && status_name(DEVBOUND_OK) == std::string("DEVBOUND_OK"));
    EXPECT(set_log_callback(nullptr, nullptr, 0));
    auto gpu = Device::open(ordinal).value();
    {
        const auto scope = gpu.enter_scope().value();
        EXPECT(current_device().value() == ordinal);
    }
    EXPECT(devbound_scope_leave(ordinal) == DEVBOUND_ERROR_INVALID_ARGUMENT);
    EXPECT(gpu.health() && gpu.enable_peer_access(gpu).status() == DEVBOUND_ERROR_INVALID_ARGUMENT);

    auto writer = gpu.create_stream().value(), reader = gpu.create_stream().value();
    auto event = gpu.create_event().value();
    auto pinned = gpu.alloc_host(64).value();
    auto buffer = gpu.alloc_aligned(64, 4096, writer).value();
    EXPECT(reinterpret_cast<uintptr_t>(buffer.get()) % 4096 == 0 && pinned.size() == 64);
    EXPECT(buffer.fill(7, writer) && gpu.fill(buffer.get(), 9, 1, writer) && event.record(writer));
    EXPECT(reader.wait_for(event) && gpu.wait_for(event, reader) && gpu.copy(pinned.get(), buffer.get(), 64, reader));
    EXPECT(reader.record_use(buffer.get()) && gpu.record_use(buffer.get(), reader));
    EXPECT(reader.synchronize_for(seconds(60)) && gpu.synchronize_for(seconds(60)));
    EXPECT(event.wait() && event.wait_for(seconds(0)));
    EXPECT(static_cast<char *>(pinned.get())[0] == 9 && static_cast<char *>(pinned.get())[63] == 7);

    EXPECT(gpu.check_stream(reader) && gpu.check_pointer(gpu.alloc_unordered(32)->get(), 32));
    EXPECT(gpu.check_pointer(buffer.get(), 1 << 30).status() == DEVBOUND_ERROR_INVALID_POINTER);
    EXPECT(gpu.set_memory_limit(1 << 26) && gpu.memory_stats()->limit_bytes == 1 << 26);
    EXPECT(gpu.alloc(1 << 27).status() == DEVBOUND_ERROR_OUT_OF_MEMORY);
}

static void kernel(int32_t ordinal, const std::string &ptx) {
    auto gpu = Device::open(ordinal).value();
    auto add = gpu.load_module(ptx)->kernel("add").value();
    auto stream = gpu.create_stream().value();
    std::array<uint32_t, 64> values;
    std::iota(values.begin(), values.end(), 0u);
    {
        auto buffer = gpu.alloc(sizeof values, stream).value();
        buffer.copy_from(values.data(), sizeof values, stream).value();
        add.launch({2, 32, stream}, buffer, buffer.tensor(dtype_of<uint32_t>(), {64}), 5u).value();
        add.launch({{1, 1, 1}, 64, stream.get()}, buffer.get(), buffer, 2u).value();
        buffer.copy_to(values.data(), sizeof values, stream).value();
        EXPECT(stream.synchronize() && gpu.synchronize() && blocks_in_use(gpu) == 1);
        EXPECT(add.launch({1, 1}, values.data(), buffer, 1u).status() == DEVBOUND_ERROR_INVALID_POINTER);
        EXPECT(!add.launch({1, 1}, buffer, buffer, 1.0) && !add.launch({1, 1}));
    }
    EXPECT(blocks_in_use(gpu) == 0);
    for (uint32_t i = 0; i < 64; ++i) EXPECT(values[i] == i + 7);
    EXPECT(gpu.load_module_bytes("not PTX").status() == DEVBOUND_ERROR_INVALID_FILE);
}

static void moves(int32_t ordinal) {
    auto first = Device::open(ordinal)->alloc(16).value();
    auto gpu = Device::open(ordinal).value();
    auto second = gpu.alloc(512).value();
    EXPECT(blocks_in_use(gpu) == 2);
    first = std::move(second);
    EXPECT(blocks_in_use(gpu) == 1 && first.size() == 512 && second.size() == 0 && !second.get());
    Device other = std::move(gpu);
    EXPECT(!gpu.alloc(1) && other.alloc(1));
}

static void failure(int32_t ordinal) {
    auto missing = Device::open(ordinal)->load("absent.pte");
    EXPECT(!Device::open(-1));
    EXPECT(missing.status() == DEVBOUND_ERROR_NOT_FOUND);
    EXPECT(std::string(missing.message()).find("absent.pte") != std::string::npos);
#ifdef __cpp_exceptions
    try {
        missing.value();
    } catch (const Error &error) {
        std::printf("%s: %s\n", devbound_status_name(error.status()), error.what());
    }
#else
    missing.value();
#endif
}

static void operators(int32_t ordinal, const std::string &file) {
    const Device gpu = Device::open(ordinal).value();
    Operator scale{"example::scale", [](OperatorCall call) -> Result<> {
        EXPECT(call.argument("factor")->real == 2.5 && !call.argument("absent") && call->results[0].data);
        return DEVBOUND_OK;
    }};
    scale.describe = [](OperatorCall call) { return call.make_result(0, call.argument("x")->tensor); };
    EXPECT(register_operator(scale) && register_operator(scale).status() == DEVBOUND_ERROR_INVALID_ARGUMENT);
    auto fail = [](OperatorCall call) -> Result<> {
#ifdef __cpp_exceptions
        throw std::logic_error(std::string("no ") + call->name);
#else
        return Error(DEVBOUND_ERROR_MODEL, (std::string("no ") + call->name).c_str());
#endif
    };
    for (const char *name : {"example::add_to", "example::pieces", "example::first"}) EXPECT(register_operator({name, fail}));
    const Program program = gpu.load(file).value();
    EXPECT(unregister_operator("example::scale") && !gpu.load(file));
    const std::vector<float> x(24);
    const auto outcome = program.run({Tensor::host(x.data(), {6, 4})});
    EXPECT(std::string(outcome.message()).find("operator example::add_to: no example::add_to") != std::string::npos);
}

int main(int count, char **arguments) {
    int32_t devices = 0;
    EXPECT(count >= 2 && devbound_device_count(&devices) == DEVBOUND_OK);
    const std::string check = arguments[1], file = arguments[count - 1];
    if (check == "model") model(devices - 1, file);
    else if (check == "kernel") kernel(devices - 1, file);
    else if (check == "serving") serving(devices - 1, file);
    else if (check == "operators") operators(devices - 1, file);
    else if (check == "device") device(devices - 1);
    else if (check == "moves") moves(devices - 1);
    else if (check == "failure") failure(devices - 1);
    else EXPECT(!"the check exists");
    EXPECT(devbound_health(devices - 1) == DEVBOUND_ERROR_NOT_INITIALIZED);
}
