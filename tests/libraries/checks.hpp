// A model library that calls operators on literal tensors and checks the results itself. It has no inputs, outputs or
// weights, and a run is the one check that the environment variable CHECK names.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "no_model.hpp"

using Tensor = struct Opaque *;
using Sizes = std::vector<int64_t>;
using Values = std::vector<double>;

enum Type : int32_t { U8, I8, I16, I32, I64, F16, F32, F64, C128 = 10, BOOL, BF16 = 15, E5M2 = 23, E4M3 };
enum Device : int32_t { CPU, CUDA };

extern "C" {
int aoti_torch_empty_strided(int64_t, const int64_t *, const int64_t *, Type, Device, int32_t, Tensor *);
int aoti_torch__reinterpret_tensor(Tensor, int64_t, const int64_t *, const int64_t *, int64_t, Tensor *);
int aoti_torch_copy_(Tensor, Tensor, int32_t);
int aoti_torch_get_data_ptr(Tensor, void *);
int aoti_torch_get_dim(Tensor, int64_t *);
int aoti_torch_get_numel(Tensor, int64_t *);
int aoti_torch_get_sizes(Tensor, int64_t **);
int aoti_torch_get_strides(Tensor, int64_t **);
}

inline void require(bool holds, const std::string &what = "", int line = __builtin_LINE()) {
    if (!holds) throw std::runtime_error("line " + std::to_string(line) + " does not hold" + what);
}

inline void ok(int status, int line = __builtin_LINE()) { require(status == 0, "", line); }

// What `function` writes through its last argument.
template <typename Result = Tensor, typename Function, typename... Arguments>
Result get(Function function, Arguments... arguments) {
    Result result{};
    ok(function(arguments..., &result));
    return result;
}

template <typename Function>
Sizes per_dimension(Function function, Tensor tensor) {
    const auto *first = get<int64_t *>(function, tensor);
    return {first, first + get<int64_t>(aoti_torch_get_dim, tensor)};
}

inline Sizes shape_of(Tensor tensor) { return per_dimension(aoti_torch_get_sizes, tensor); }
inline Sizes strides_of(Tensor tensor) { return per_dimension(aoti_torch_get_strides, tensor); }
inline int64_t count_of(Tensor tensor) { return get<int64_t>(aoti_torch_get_numel, tensor); }

// Row-major unless it is given strides.
inline Tensor empty(Type type, const Sizes &shape, const Sizes &strides = {}, Device device = CUDA) {
    return get(aoti_torch_empty_strided, shape.size(), shape.data(), strides.empty() ? nullptr : strides.data(), type, device, 0);
}

inline Tensor view(Tensor tensor, const Sizes &shape, const Sizes &strides, int64_t offset = 0) {
    return get(aoti_torch__reinterpret_tensor, tensor, shape.size(), shape.data(), strides.data(), offset);
}

inline Tensor copied(Tensor to, Tensor from) { return ok(aoti_torch_copy_(to, from, 0)), to; }

// `values` are in row-major order, and repeat if there are too few.
inline Tensor make(Type type, const Sizes &shape, const Values &values, const Sizes &strides = {}) {
    const Tensor host = empty(F64, shape, {}, CPU);
    auto *data = get<double *>(aoti_torch_get_data_ptr, host);
    for (int64_t index = 0; index < count_of(host); ++index) data[index] = values[index % values.size()];
    return copied(empty(type, shape, strides), host);
}

template <typename Element = double>
std::vector<Element> read(Tensor tensor, Type type = F64) {
    const auto *data = get<Element *>(aoti_torch_get_data_ptr, copied(empty(type, shape_of(tensor), {}, CPU), tensor));
    return {data, data + count_of(tensor)};
}

inline void expect(Tensor tensor, const Sizes &shape, const Values &expected, int line = __builtin_LINE()) {
    const Values actual = read(tensor);
    require(shape_of(tensor) == shape && actual.size() == expected.size(), " for the shape", line);
    for (size_t at = 0; at < actual.size(); ++at) {
        const auto what = ": element " + std::to_string(at) + " is " + std::to_string(actual[at]);
        require(actual[at] == expected[at] || (std::isnan(actual[at]) && std::isnan(expected[at])), what, line);
    }
}

#ifndef HAS_OUTPUTS
inline std::map<std::string, void (*)()> checks;

#define CHECK(name)                                  \
    static void name();                              \
    static auto name##_entry = checks[#name] = name; \
    static void name()

// A library has one source file, so these are defined once.
extern "C" int AOTInductorModelContainerRunSingleThreaded() try {
    return checks.at(std::getenv("CHECK"))(), 0;
} catch (const std::exception &failure) {
    return std::cerr << failure.what(), 1;
}
#endif
