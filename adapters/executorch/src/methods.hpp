// The delegates on one GPU that share weights and a state: a devbound_model.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "gpu.hpp"

namespace devbound::adapter {

class Methods {
public:
    explicit Methods(Device gpu) : gpu_(std::move(gpu)) {}
    ~Methods();

    int32_t gpu() const { return gpu_.device(); }

    // Returns the name that the delegate has here, and in clones.
    Result<std::string> add(std::string_view payload, const devbound_named_data &data, const std::string &method,
                            const std::string &declarations);
    Result<devbound_program> find(const std::string &name) const;
    void remove(devbound_program program);
    // The same weights and code, with the state as it was at load.
    Result<std::shared_ptr<Methods>> clone() const;

private:
    Device gpu_;
    devbound_model model_ = 0;
    // The list of names lasts only until a delegate is added or removed.
    std::mutex mutex_;
};

}  // namespace devbound::adapter
