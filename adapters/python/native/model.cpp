#include "model.hpp"

#include "tensors.hpp"

namespace {

using SharedModel = std::shared_ptr<Model>;

template <typename Function, typename... Arguments>
void call_on(const Model &model, Function function, Arguments... arguments) {
    call(function, model.gpu()->device, model.handle, arguments...);
}

template <typename Function, typename... Arguments>
void call_on(const Program &program, Function function, Arguments... arguments) {
    call(function, program.model->gpu()->device, program.handle, arguments...);
}

// For a function whose last argument is a stream.
template <typename Function, typename... Arguments>
void call_with_stream(const Model &model, Function function, Arguments... arguments) {
    call_on(model, function, arguments..., Lease(model.gpu()).stream());
}

// The library's `devbound_progress_callback`, served by a Python function. Its exception waits for the load's end.
struct Progress {
    nb::handle function;
    std::exception_ptr thrown;

    static void report(void *user, uint64_t done_bytes, uint64_t total_bytes) noexcept {
        auto &self = *static_cast<Progress *>(user);
        if (!self.thrown) call_back(self.thrown, [&] { self.function(done_bytes, total_bytes); });
    }
};

SharedModel load(std::shared_ptr<Gpu> gpu, nb::bytes path, nb::dict given, nb::handle report) {
    const auto text = [&](const char *name) {
        return given.contains(name) ? nb::cast<nb::bytes>(given[name]).c_str() : nullptr;
    };
    const auto limit = [&](const char *name) { return given.contains(name) ? nb::cast<size_t>(given[name]) : 0; };
    Progress progress{report, nullptr};
    auto options = sized<devbound_load_options>();
    options.flags = nb::cast<uint64_t>(given["flags"]);
    options.precision = nb::cast<devbound_precision>(given["precision"]);
    options.method = text("method");
    options.weights_path = text("weights_path");
    options.declarations = text("declarations");
    options.model_sha256 = text("model_sha256");
    options.weights_sha256 = text("weights_sha256");
    options.max_plans = limit("max_plans");
    options.max_scratch_bytes = limit("max_scratch_bytes");
    options.max_concurrency = limit("max_concurrency");
    options.progress = report.is_none() ? nullptr : Progress::report;
    options.progress_user = &progress;
    auto model = std::make_shared<Model>(gpu);
    call(api->model_load, gpu->device, path.c_str(), &options, &model->handle);
    if (progress.thrown) std::rethrow_exception(progress.thrown);
    return model;
}

SharedModel clone_model(const Model &model) {
    auto clone = std::make_shared<Model>(model.gpu());
    call_on(model, api->model_clone, &clone->handle);
    return clone;
}

SharedModel fork_model(const Model &model) {
    auto fork = std::make_shared<Model>(model.gpu());
    call_on(model, api->model_fork, Lease(model.gpu()).stream(), &fork->handle);
    return fork;
}

void replace(const Model &model, Model &replacement) {
    const auto gpu = model.gpu();
    const auto status = without_gil([&] { return api->model_replace(gpu->device, model.handle, replacement.handle); });
    if (status == DEVBOUND_OK) replacement.handle = 0;
    check(status);
}

nb::dict programs(const SharedModel &model) {
    const char *const *names;
    size_t count;
    call_on(*model, api->model_list_methods, &names, &count);
    nb::dict found;
    for (size_t index = 0; index < count; ++index) {
        devbound_program handle;
        call_on(*model, api->model_get_method, names[index], &handle);
        found[names[index]] = Program{model, handle};
    }
    return found;
}

nb::bytes state_bytes(const Model &model) {
    size_t size;
    call_with_stream(model, api->state_save_bytes, nullptr, 0, &size);
    std::string saved(size, 0);
    call_with_stream(model, api->state_save_bytes, saved.data(), saved.size(), &size);
    return nb::bytes(saved.data(), size);
}

nb::list weights(const Model &model) {
    const auto note = [](void *listed, const devbound_weight_info *weight) noexcept {
        const auto gil = may_take_gil(PyGILState_Ensure);
        static_cast<nb::list *>(listed)->append(nb::make_tuple(weight->name, to_python(weight->dtype),
                                                               shape_to_python(weight->shape, weight->ndim),
                                                               weight->is_state != 0, weight->why_fixed));
        PyGILState_Release(gil);
    };
    nb::list listed;
    call_on(model, api->weights_list, +note, &listed);
    return listed;
}

void update_weights(const Model &model, const std::vector<nb::bytes> &names, Tensors &tensors, uintptr_t stream) {
    std::vector<const char *> texts;
    for (const auto &name : names) texts.push_back(name.c_str());
    call_on(model, api->weights_update, texts.data(), tensors.data(), tensors.size(), as_stream(stream));
}

devbound_program_info info_of(const Program &program) {
    auto info = sized<devbound_program_info>();
    call_on(program, api->program_get_info, &info);
    return info;
}

nb::dict info_fields(const Program &program) {
    const auto info = info_of(program);
    nb::dict fields;
    fields["calls"] = info.calls;
    fields["replays"] = info.replays;
    fields["failures"] = info.failures;
    fields["plans"] = info.plans;
    fields["evictions"] = info.evictions;
    fields["launched"] = info.launched;
    fields["planned"] = info.planned;
    fields["replayed_pieces"] = info.replayed_pieces;
    fields["why_few_replays"] = info.why_few_replays;
    fields["weight_bytes"] = info.weight_bytes;
    fields["state_bytes"] = info.state_bytes;
    fields["scratch_bytes"] = info.scratch_bytes;
    fields["precision"] = info.precision;
    fields["why_not_replayed"] = info.why_not_replayed;
    fields["why_unguarded"] = info.why_unguarded;
    fields["generated_kernels"] = info.generated_kernels;
    fields["proved_kernels"] = info.proved_kernels;
    fields["why_unproved"] = info.why_unproved;
    fields["runs_on_cpu"] = info.runs_on_cpu;
    fields["fingerprint"] = info.fingerprint;
    return fields;
}

nb::list tensor_infos(const Program &program, decltype(api->program_get_input) get, size_t count) {
    nb::list listed;
    for (size_t index = 0; index < count; ++index) {
        auto info = sized<devbound_tensor_info>();
        call_on(program, get, index, &info);
        std::optional<bool> is_changed;
        if (info.change != DEVBOUND_CHANGE_POSSIBLE) is_changed = info.change == DEVBOUND_CHANGE_CERTAIN;
        listed.append(nb::make_tuple(info.path, to_python(info.dtype), shape_to_python(info.min_shape, info.ndim),
                                     shape_to_python(info.max_shape, info.ndim), is_changed));
    }
    return listed;
}

nb::dict metadata(const Program &program) {
    nb::dict entries;
    for (size_t index = 0, count = info_of(program).metadata_count; index < count; ++index) {
        const char *key, *value;
        call_on(program, api->program_get_metadata, index, &key, &value);
        entries[key] = value;
    }
    return entries;
}

std::optional<nb::list> output_shapes(const Program &program, Tensors &inputs, size_t count) {
    std::vector<devbound_shape> shapes(count);
    try {
        call_on(program, api->program_output_shapes, inputs.data(), inputs.size(), shapes.data(), count);
    } catch (const Failure &failure) {
        if (failure.status == DEVBOUND_ERROR_UNSUPPORTED) return {};
        throw;
    }
    nb::list listed;
    for (const auto &one : shapes) listed.append(nb::make_tuple(to_python(one.dtype), shape_to_python(one.shape, one.ndim)));
    return listed;
}

void execute(const Program &program, Tensors &inputs, Tensors &outputs, uintptr_t stream) {
    call_on(program, api->execute, inputs.data(), inputs.size(), outputs.data(), outputs.size(), as_stream(stream));
}

// For `out=`, whose callers count microseconds. It does nothing unless all are PyTorch's tensors on the model's GPU.
bool execute_on_pytorch(const Program &program, nb::sequence input_arrays, nb::sequence output_arrays) {
    const int32_t device = program.model->gpu()->device;
    auto inputs = if_all_pytorch_on(device, input_arrays, false);
    auto outputs = if_all_pytorch_on(device, output_arrays, false);
    if (!inputs || !outputs) return false;
    execute(program, *inputs, *outputs, pytorch_stream(device));
    return true;
}

void prepare_range(const Program &program, const char *ranges, size_t concurrency) {
    call_on(program, api->program_prepare_range, ranges, concurrency);
}

void prepare(const Program &program, Tensors &inputs, size_t concurrency) {
    call_on(program, api->program_prepare, inputs.data(), inputs.size(), concurrency);
}

}  // namespace

void bind_model(nb::module_ &module) {
    module.attr("LOAD_ALLOW_SIZES_BELOW_2") = DEVBOUND_LOAD_ALLOW_SIZES_BELOW_2;
    module.attr("LOAD_NO_TIMING") = DEVBOUND_LOAD_NO_TIMING;
    module.attr("LOAD_LIBTORCH") = DEVBOUND_LOAD_LIBTORCH;
    module.attr("LOAD_CHECK_CAPTURED_CALLS") = DEVBOUND_LOAD_CHECK_CAPTURED_CALLS;
    module.attr("LOAD_SHARED_STATE") = DEVBOUND_LOAD_SHARED_STATE;
    module.attr("LOAD_SEPARATE_STATE") = DEVBOUND_LOAD_SEPARATE_STATE;
    module.attr("LOAD_SKIP_WEIGHT_CHECK") = DEVBOUND_LOAD_SKIP_WEIGHT_CHECK;
    module.attr("LOAD_NO_REPLAY") = DEVBOUND_LOAD_NO_REPLAY;
    module.attr("LOAD_NO_OPTIMIZER") = DEVBOUND_LOAD_NO_OPTIMIZER;
    module.attr("LOAD_NO_INDEX_GUARDS") = DEVBOUND_LOAD_NO_INDEX_GUARDS;
    module.attr("LOAD_AWAIT_INDEX_CHECKS") = DEVBOUND_LOAD_AWAIT_INDEX_CHECKS;
    module.attr("PRECISION_STRICT") = DEVBOUND_PRECISION_STRICT;
    module.attr("PRECISION_PYTORCH") = DEVBOUND_PRECISION_PYTORCH;
    module.attr("PRECISION_TF32") = DEVBOUND_PRECISION_TF32;
    module.def("load", load, nb::arg(), nb::arg(), nb::arg(), nb::arg().none() = nb::none());
    nb::class_<Model>(module, "Model")
        .def_prop_ro("gpu", &Model::gpu)
        .def_ro("handle", &Model::handle)
        .def("close", &Model::close)
        .def("programs", programs)
        .def("clone", clone_model)
        .def("fork", fork_model)
        .def("replace", replace)
        .def("reset", [](Model &model) { call_with_stream(model, api->model_reset); })
        .def("save_state", [](Model &model, nb::bytes path) { call_with_stream(model, api->state_save, path.c_str()); })
        .def("restore_state", [](Model &model, nb::bytes path) { call_with_stream(model, api->state_restore, path.c_str()); })
        .def("state_bytes", state_bytes)
        .def("restore_bytes", [](Model &model, nb::bytes saved) {
            call_with_stream(model, api->state_restore_bytes, saved.data(), saved.size());
        })
        .def("weights", weights)
        .def("update_weights", update_weights)
        .def("update_from_file", [](Model &model, nb::bytes path) { call_on(model, api->weights_update_file, path.c_str()); });
    nb::class_<Program>(module, "Program")
        .def_ro("handle", &Program::handle)
        .def_prop_ro("gpu", [](Program &it) { return it.model->gpu(); })
        .def("info", info_fields)
        .def("inputs", [](Program &it) { return tensor_infos(it, api->program_get_input, info_of(it).input_count); })
        .def("outputs", [](Program &it) { return tensor_infos(it, api->program_get_output, info_of(it).output_count); })
        .def("metadata", metadata)
        .def("output_shapes", output_shapes)
        .def("execute", execute)
        .def("execute_on_pytorch", execute_on_pytorch)
        .def("prepare", prepare)
        .def("prepare_range", prepare_range)
        .def("seed", [](Program &it, uint64_t seed) { call_on(it, api->program_seed, seed); })
        .def("check", [](Program &it) { call_on(it, api->program_check, nullptr); });
}
