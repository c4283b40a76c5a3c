// A network of ResNet-18's shape with seeded weights, built with ONNX Runtime's model editor so that it needs no file.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <cmath>
#include <random>

class ConvNet {
public:
    static constexpr const char *kInput = "image", *kOutput = "features";

    static Ort::Session session(Ort::Env &env, const Ort::SessionOptions &options, const std::vector<int64_t> &shape) {
        ConvNet net;
        std::string x = net.node("Relu", {net.conv(kInput, shape[1], 64, 7, 4)});
        int64_t channels = 64;
        for (const int64_t wider : {64, 64, 128, 128, 256, 256, 512, 512}) {
            const int64_t stride = wider / channels;
            const std::string inner = net.node("Relu", {net.conv(x, channels, wider, 3, stride)});
            const std::string skip = stride == 1 ? x : net.conv(x, channels, wider, 1, stride);
            x = net.node("Relu", {net.node("Add", {net.conv(inner, wider, wider, 3, 1), skip})});
            channels = wider;
        }
        net.node("GlobalAveragePool", {x}, {}, kOutput);
        auto inputs = floats(kInput, shape), outputs = floats(kOutput, {shape[0], channels, 1, 1});
        net.graph_.SetInputs(inputs);
        net.graph_.SetOutputs(outputs);
        Ort::Model model({{"", 17}});
        model.AddGraph(net.graph_);
        return Ort::Session(env, model, options);
    }

private:
    static std::vector<Ort::ValueInfo> floats(const char *name, const std::vector<int64_t> &shape) {
        const Ort::TensorTypeAndShapeInfo tensor(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, shape);
        std::vector<Ort::ValueInfo> one;
        one.emplace_back(name, Ort::TypeInfo::CreateTensorInfo(tensor.GetConst()).GetConst());
        return one;
    }

    std::string new_name() { return "value" + std::to_string(names_++); }

    std::string node(const char *kind, const std::vector<std::string> &inputs, std::vector<Ort::OpAttr> attributes = {},
                     const char *output = nullptr) {
        const std::string name = output ? output : new_name();
        Ort::Node made(kind, "", name, inputs, {name}, attributes);
        graph_.AddNode(made);
        return name;
    }

    std::string conv(const std::string &input, int64_t from, int64_t to, int64_t side, int64_t stride) {
        const int64_t shape[] = {to, from, side, side}, strides[] = {stride, stride};
        const std::vector<int64_t> pads(4, side / 2);
        Ort::Value weights = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape, 4);
        std::normal_distribution<float> normal(0, 1 / std::sqrt(from * side * side));
        std::generate_n(weights.GetTensorMutableData<float>(), to * from * side * side,
                        [&] { return normal(random_); });
        const std::string name = new_name();
        graph_.AddInitializer(name, weights, false);
        std::vector<Ort::OpAttr> attributes;
        attributes.emplace_back("strides", strides, 2, ORT_OP_ATTR_INTS);
        attributes.emplace_back("pads", pads.data(), 4, ORT_OP_ATTR_INTS);
        return node("Conv", {input, name}, std::move(attributes));
    }

    Ort::Graph graph_;
    std::mt19937 random_;
    int names_ = 0;
};
