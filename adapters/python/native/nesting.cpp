#include "nesting.hpp"

#include "pytorch.hpp"
#include "tensors.hpp"

namespace {

struct Deeper {
    Deeper() { require(!Py_EnterRecursiveCall(" in a model's arguments")); }
    ~Deeper() { Py_LeaveRecursiveCall(); }
};

std::string joined(const std::string &path, const std::string &step) { return path.empty() ? step : path + "." + step; }

// The usual arguments need no paths made up for them. For any others it is empty.
std::vector<Ref> only_arrays(PyObject *positional, PyObject *keywords) {
    if (keywords && PyDict_Size(keywords)) return {};
    std::vector<Ref> arrays(PyTuple_Size(positional));
    for (size_t index = 0; index < arrays.size(); ++index) {
        arrays[index] = Ref::share(PyTuple_GetItem(positional, index));
        if (!is_ndarray(arrays[index]) && !pytorch::is_tensor(arrays[index])) return {};
    }
    return arrays;
}

}  // namespace

struct Paths::Matching {
    const Paths &paths;
    std::vector<Ref> named, unnamed;
    size_t count;

    std::string listed() const {
        std::string text;
        for (const auto &path : paths.paths_) text += (text.empty() ? "" : ", ") + path;
        return text;
    }

    void add_array(PyObject *array, const std::string &path, bool has_key) {
        ++count;
        if (!has_key) return unnamed.push_back(Ref::share(array));
        const auto found = paths.indices_.find(path);
        if (found == paths.indices_.end())
            raise(PyExc_TypeError, path + " is no input of the model; it takes " + listed());
        if (named[found->second]) raise(PyExc_TypeError, path + " was given twice; the model takes " + listed());
        named[found->second] = Ref::share(array);
    }

    void add_items(PyObject *tuple, const std::string &path, bool has_key) {
        const Deeper deeper;
        for (Py_ssize_t index = 0, size = PyTuple_Size(tuple); index < size; ++index) {
            add(PyTuple_GetItem(tuple, index), joined(path, std::to_string(index)), has_key);
        }
    }

    void add_entries(PyObject *dictionary, const std::string &path) {
        const Deeper deeper;
        PyObject *key, *value;
        for (Py_ssize_t place = 0; PyDict_Next(dictionary, &place, &key, &value);) {
            const Ref kept = Ref::share(value);
            add(kept, joined(path, text_of(Ref::share(key))), true);
        }
    }

    void add(PyObject *value, const std::string &path, bool has_key) {
        if (value == Py_None) return;
        if (PyTuple_Check(value)) return add_items(value, path, has_key);
        if (PyList_Check(value)) return add_items(Ref::own(PyList_AsTuple(value)), path, has_key);
        if (PyDict_CheckExact(value)) return add_entries(value, path);
        if (is_ndarray(value) || pytorch::is_tensor(value)) return add_array(value, path, has_key);
        const Ref entries = call(helpers.unpack, value, string(path));
        entries == Py_None ? add_array(value, path, has_key) : add_entries(entries, path);
    }
};

Paths::Paths(PyObject *strings) {
    const Ref all = Ref::own(PySequence_Tuple(strings));
    for (Py_ssize_t index = 0; index < PyTuple_Size(all); ++index) {
        paths_.push_back(text_of(PyTuple_GetItem(all, index)));
        indices_.emplace(paths_.back(), index);
    }
}

std::vector<Ref> Paths::match(PyObject *positional, PyObject *keywords) const {
    if (auto arrays = only_arrays(positional, keywords); arrays.size() == paths_.size() && !arrays.empty()) return arrays;
    Matching matching{*this, std::vector<Ref>(paths_.size()), {}, 0};
    matching.add_items(positional, "", false);
    if (keywords) matching.add_entries(keywords, "");
    if (matching.count != paths_.size()) {
        raise(PyExc_TypeError, "the model takes " + std::to_string(paths_.size()) + " arrays (" + matching.listed() +
                                   "), but was given " + std::to_string(matching.count));
    }
    auto next = matching.unnamed.begin();
    for (Ref &array : matching.named) {
        if (!array) array = std::move(*next++);
    }
    return std::move(matching.named);
}

Ref nest(PyObject *outline, const std::function<Ref(size_t)> &output) {
    if (PyLong_Check(outline)) return output(number(outline));
    if (PyTuple_Check(outline)) {
        return tuple(PyTuple_Size(outline),
                     [&](size_t index) { return nest(PyTuple_GetItem(outline, index), output); });
    }
    if (PyList_Check(outline)) return Ref::own(PySequence_List(nest(Ref::own(PyList_AsTuple(outline)), output)));
    Ref nested = Ref::own(PyDict_New());
    PyObject *key, *child;
    for (Py_ssize_t place = 0; PyDict_Next(outline, &place, &key, &child);) {
        require(!PyDict_SetItem(nested, key, nest(child, output)));
    }
    return nested;
}
