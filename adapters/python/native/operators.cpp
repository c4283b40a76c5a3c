// Lets a Python function serve as an operator.
#include "tensors.hpp"

#include <cstring>

namespace {

// Its kind, and what it holds.
nb::tuple value_to_python(const devbound_value &value) {
    const devbound_device device = value.tensor.device;
    switch (value.kind) {
    case DEVBOUND_VALUE_TENSOR: return nb::make_tuple("tensor", capsule_of(value.tensor, {}));
    case DEVBOUND_VALUE_INT: return nb::make_tuple("plain", value.integer);
    case DEVBOUND_VALUE_FLOAT: return nb::make_tuple("plain", value.real);
    case DEVBOUND_VALUE_BOOL: return nb::make_tuple("plain", value.integer != 0);
    case DEVBOUND_VALUE_TEXT: return nb::make_tuple("text", value.text);
    case DEVBOUND_VALUE_DTYPE: return nb::make_tuple("dtype", to_python(value.tensor.dtype));
    case DEVBOUND_VALUE_DEVICE:
        if (device.device_type == DEVBOUND_DEVICE_CPU) return nb::make_tuple("device", "cpu");
        return nb::make_tuple("device", nb::str("cuda:{}").format(device.device_id));
    case DEVBOUND_VALUE_LIST: {
        nb::list items;
        for (size_t index = 0; index < value.item_count; ++index) items.append(value_to_python(*value.items[index]));
        return nb::make_tuple("list", items);
    }
    default: return nb::make_tuple("plain", nb::none());
    }
}

nb::dict arguments_of(const devbound_operator_call &request) {
    nb::dict arguments;
    for (size_t index = 0; index < request.argument_count; ++index) {
        arguments[request.arguments[index]->name] = value_to_python(*request.arguments[index]);
    }
    return arguments;
}

// The copy keeps the tensor's strides. PyTorch frees its own memory in the order of the stream.
void give_result(devbound_operator_call &request, size_t index, nb::handle tensor) {
    const devbound_tensor like = describe_pytorch(tensor, "it");
    call(api->operator_make_result, &request, index, &like);
    size_t last_element = 0;
    for (int dim = 0; dim < like.ndim; ++dim) {
        if (like.shape[dim] == 0) return;
        last_element += (like.shape[dim] - 1) * like.strides[dim];
    }
    const size_t bytes = (last_element + 1) * (like.dtype.bits / 8);
    const void *from = static_cast<char *>(like.data) + like.byte_offset;
    if (like.device.device_type == DEVBOUND_DEVICE_CPU) std::memcpy(request.results[index].data, from, bytes);
    else call(api->copy, request.device, request.results[index].data, from, bytes, request.stream);
}

// Nothing can be raised through the library, so an exception becomes the call's message.
devbound_status run_operator(void *function, devbound_operator_call *request) noexcept {
    thread_local std::string message;
    const auto gil = may_take_gil(PyGILState_Ensure);
    devbound_status status = DEVBOUND_OK;
    try {
        may_take_gil([&] { nb::handle(static_cast<PyObject *>(function))(request); });
    } catch (const nb::python_error &error) {
        const nb::str text = nb::str("{}: {}").format(error.type().attr("__name__"), error.value());
        message = nb::bytes(text.attr("encode")("utf-8", "replace")).c_str();
        request->message = message.c_str();
        status = error.matches(PyExc_MemoryError) ? DEVBOUND_ERROR_OUT_OF_MEMORY : DEVBOUND_ERROR_MODEL;
    }
    PyGILState_Release(gil);
    return status;
}

// It lasts until `end`, or until it is dropped. Models that were loaded meanwhile keep the operator.
struct Registration {
    Registration(const char *name, const char *writes, nb::handle function) : name(name) {
        auto definition = sized<devbound_operator>();
        definition.name = name;
        definition.writes = writes;
        definition.run = run_operator;
        definition.user = function.inc_ref().ptr();
        if (const auto status = without_gil([&] { return api->operator_register(&definition); })) check(status);
    }
    Registration(const Registration &) = delete;
    ~Registration() { end(); }

    void end() {
        if (std::exchange(is_registered, false)) without_gil([&] { return api->operator_unregister(name.c_str()); });
    }

    const std::string name;
    bool is_registered = true;
};

}  // namespace

void bind_operators(nb::module_ &module) {
    nb::class_<Registration>(module, "Registration")
        .def(nb::init<const char *, const char *, nb::handle>())
        .def("end", &Registration::end);
    nb::class_<devbound_operator_call>(module, "OperatorCall")
        .def_ro("name", &devbound_operator_call::name)
        .def_ro("device", &devbound_operator_call::device)
        .def_prop_ro("stream", [](devbound_operator_call &it) { return reinterpret_cast<uintptr_t>(it.stream); })
        .def("arguments", arguments_of)
        .def("give_result", give_result);
}
