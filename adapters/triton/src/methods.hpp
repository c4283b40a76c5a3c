// The methods of a file that are served, over one state. It knows nothing of Triton.
#pragma once

#include <devbound.hpp>

namespace devbound::triton {

class Methods {
public:
    explicit Methods(Program only) { programs_.push_back(std::move(only)); }
    explicit Methods(Model all) : model_(std::move(all)), names_(model_->method_names().value()) {
        for (const std::string &name : names_) programs_.push_back(model_->method(name).value());
    }

    size_t size() const { return programs_.size(); }
    const Program &operator[](size_t index) const { return programs_.at(index); }
    // What the names of that method's inputs and outputs start with.
    std::string prefix(size_t index) const { return model_ ? names_.at(index) + "." : ""; }

    // With the state as it was at load.
    Methods clone() const { return model_ ? Methods(model_->clone().value()) : Methods(programs_[0].clone().value()); }
    Result<std::string> save_state() const {
        return model_ ? model_->save_state_bytes() : programs_[0].save_state_bytes();
    }
    Result<> restore_state(const std::string &saved) const {
        return model_ ? model_->restore_state_bytes(saved) : programs_[0].restore_state_bytes(saved);
    }

private:
    std::optional<Model> model_;
    std::vector<std::string> names_;
    std::vector<Program> programs_;
};

}  // namespace devbound::triton
