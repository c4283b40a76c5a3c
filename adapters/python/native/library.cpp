#include "library.hpp"

#include "log.hpp"

void bind(decltype(devbound_get_api) *get_api, PyObject *helpers_by_name) {
    api = get_api(DEVBOUND_API_VERSION);
    if (!api) raise(PyExc_ImportError, "the libdevbound that this process has loaded is too old");
#define FIND(name) helpers.name = Ref::own(PyMapping_GetItemString(helpers_by_name, #name)).release()
    FIND(ndarray), FIND(check), FIND(error_for), FIND(unpack), FIND(new_lender), FIND(code_of);
    FIND(converter_for), FIND(empty_on_host), FIND(empty_on_gpu), FIND(find_pytorch), FIND(pytorch_allocator);
#undef FIND
}

void check(devbound_status status) {
    if (status != DEVBOUND_OK || has_log_lines()) call(helpers.check, integer(status));
}

void refuse(devbound_status status, const std::string &message) {
    const Ref error = call(helpers.error_for, integer(status), string(message));
    PyErr_SetObject(Ref::own(PyObject_Type(error)), error);
    throw Raised{};
}
