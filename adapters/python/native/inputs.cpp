#include "inputs.hpp"

#include "pytorch.hpp"

Inputs::Inputs(const Lane &lane, const std::vector<Ref> &arrays, const std::vector<std::string> &paths,
               bool gives_results)
    : tensors(arrays.size()), stream(lane.stream) {
    bool follows_pytorch = false;
    for (size_t index = 0; index < arrays.size(); ++index) {
        const bool may_choose_kind = gives_results && kind == Kind::numpy;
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
}

void Inputs::lend(const Lane &lane, size_t index, PyObject *array, const std::string &path) {
    // This refuses a capture, which another library's wait would break.
    if (stream != lane.stream) check(without_gil([&] { return api->event_record(lane.device, lane.event, stream); }));
    if (!copies_) copies_ = Ref::own(PyList_New(0));
    // DLPack has 1 for the default stream.
    const Ref consumer = integer(stream ? reinterpret_cast<intptr_t>(stream) : 1);
    const Ref lent = call(helpers.lend, array, string(path), integer(lane.device), consumer, copies_);
    if (!is_ndarray(lent)) tensors.set_capsule(index, lent);
    else if (!tensors.set_ndarray(index, lent, path)) lend(lane, index, lent, path);
}

void Inputs::write_back() const {
    if (copies_) call(helpers.write_back, copies_);
}
