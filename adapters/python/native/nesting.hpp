// Matches a Python call's arguments to a program's inputs, and nests its outputs as the model's were.
#pragma once

#include "python.hpp"

#include <functional>
#include <unordered_map>
#include <vector>

class Paths {
public:
    explicit Paths(PyObject *strings);

    // The array for each path, in order. Those that no key leads to fill the paths that the others leave.
    // `keywords` may be null.
    std::vector<Ref> match(PyObject *positional, PyObject *keywords) const;

    const std::vector<std::string> &all() const { return paths_; }

private:
    struct Matching;

    std::vector<std::string> paths_;
    std::unordered_map<std::string, size_t> indices_;
};

// `outline` is tuples, lists and dictionaries, with an index for `output` at each leaf.
Ref nest(PyObject *outline, const std::function<Ref(size_t)> &output);
