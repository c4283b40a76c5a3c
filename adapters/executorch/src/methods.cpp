#include "methods.hpp"

namespace devbound::adapter {

Methods::~Methods() {
    if (model_) {
        check(devbound_model_destroy(gpu(), model_));
    }
}

Result<std::string> Methods::add(std::string_view payload, const devbound_named_data &data, const std::string &method,
                                 const std::string &declarations) {
    devbound_load_options options{};
    options.size = sizeof options;
    options.declarations = declarations.c_str();
    options.method = method.c_str();
    devbound_program program = 0;
    const std::lock_guard lock(mutex_);
    RETURN_IF_ERROR(
        check(devbound_model_add_delegate(gpu(), &model_, payload.data(), payload.size(), &data, &options, &program)));
    const char *const *names = nullptr;
    size_t count = 0;
    RETURN_IF_ERROR(check(devbound_model_list_methods(gpu(), model_, &names, &count)));
    return std::string(names[count - 1]);
}

Result<devbound_program> Methods::find(const std::string &name) const {
    devbound_program program = 0;
    RETURN_IF_ERROR(check(devbound_model_get_method(gpu(), model_, name.c_str(), &program)));
    return program;
}

void Methods::remove(devbound_program program) {
    const std::lock_guard lock(mutex_);
    check(devbound_destroy(gpu(), program));
}

Result<std::shared_ptr<Methods>> Methods::clone() const {
    UNWRAP(same, open_gpu(gpu(), "the session's method"));
    const auto other = std::make_shared<Methods>(std::move(same));
    RETURN_IF_ERROR(check(devbound_model_clone(gpu(), model_, &other->model_)));
    return other;
}

}  // namespace devbound::adapter
