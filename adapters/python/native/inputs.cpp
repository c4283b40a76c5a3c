#include "inputs.hpp"

#include "pytorch.hpp"

Inputs::Inputs(const Lane &lane, const std::vector<Ref> &arrays, const std::vector<std::string> &paths,
               PyObject *is_changed)
    : tensors(arrays.size()), stream(lane.stream) {
    bool follows_pytorch = false;
    for (size_t index = 0; index < arrays.size(); ++index) {
        const bool may_choose_kind = is_changed && kind == Kind::numpy;
        bool is_kept = false;
        if (is_ndarray(arrays[index])) {
            tensors.set_ndarray(index, arrays[index], paths[index]);
        } else if (pytorch::is_tensor(arrays[index])) {
            tensors.set_pytorch(index, arrays[index], paths[index]);
            pytorch::refuse_if_lazy(arrays[index], tensors[index].dtype, paths[index]);
            const auto [type, device] = tensors[index].device;
            if (type == DEVBOUND_DEVICE_CUDA && device != lane.device) {
                refuse(DEVBOUND_ERROR_WRONG_DEVICE, paths[index] + " is in the memory of GPU " +
                                                        std::to_string(device) + ", but the model is on GPU " +
                                                        std::to_string(lane.device));
            }
            if (may_choose_kind) kind = Kind::pytorch;
            is_kept = type == DEVBOUND_DEVICE_CUDA;
            follows_pytorch |= may_choose_kind || is_kept;
        } else if (may_choose_kind) {
            convert = call(helpers.converter_for, arrays[index], integer(lane.device));
            if (convert != Py_None) kind = Kind::other;
        }
        are_kept_for_stream &= is_kept;
    }
    if (follows_pytorch) stream = pytorch::current_stream(lane.device);
    for (size_t index = 0; index < arrays.size(); ++index) {
        if (!tensors.is_set(index)) lend(lane, index, arrays[index], paths[index]);
    }
    if (lender_ && is_changed) mark_read_only(arrays, is_changed);
}

// The library refuses the call if the model would change one of them.
void Inputs::mark_read_only(const std::vector<Ref> &arrays, PyObject *is_changed) {
    static PyObject *name = interned("before_run");
    const Ref given = tuple(arrays.size(), [&](size_t index) { return arrays[index]; });
    const Ref indices = call(attribute(lender_, name), given, is_changed);
    for (Py_ssize_t place = 0; place < PyTuple_Size(indices); ++place) {
        tensors[number(PyTuple_GetItem(indices, place))].device.device_type |= DEVBOUND_DEVICE_READ_ONLY;
    }
}

void Inputs::lend(const Lane &lane, size_t index, PyObject *array, const std::string &path) {
    // This refuses a capture, which another library's wait would break.
    if (stream != lane.stream) check(without_gil([&] { return api->event_record(lane.device, lane.event, stream); }));
    static PyObject *name = interned("lend");
    if (!lender_) lender_ = call(helpers.new_lender);
    // DLPack has 1 for the default stream.
    const Ref consumer = integer(stream ? reinterpret_cast<intptr_t>(stream) : 1);
    const Ref lent = call(attribute(lender_, name), integer(index), array, string(path), integer(lane.device), consumer);
    if (!is_ndarray(lent)) tensors.set_capsule(index, lent);
    else if (!tensors.set_ndarray(index, lent, path)) lend(lane, index, lent, path);
}

void Inputs::write_back() const {
    static PyObject *name = interned("after_run");
    if (lender_) call(attribute(lender_, name));
}
