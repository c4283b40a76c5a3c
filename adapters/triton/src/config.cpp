#include "config.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>

#include "types.hpp"

namespace devbound::triton {
namespace {

using Json = nlohmann::json;
using Message = std::unique_ptr<TRITONSERVER_Message, TRITONSERVER_Error *(*)(TRITONSERVER_Message *)>;

constexpr uint32_t kConfigVersion = 1;
constexpr int kSequenceSlots = 16;
constexpr std::chrono::microseconds kSequenceIdle = std::chrono::minutes(1);

Json read_config(TRITONBACKEND_Model *model) {
    const Message message(ask<TRITONSERVER_Message *>(TRITONBACKEND_ModelConfig, model, kConfigVersion),
                          TRITONSERVER_MessageDelete);
    const char *text = nullptr;
    const auto size = ask<size_t>(TRITONSERVER_MessageSerializeToJson, message.get(), &text);
    return Json::parse(text, text + size);
}

void write_config(TRITONBACKEND_Model *model, const Json &config) {
    const std::string text = config.dump();
    TRITONSERVER_Message *made = nullptr;
    check(TRITONSERVER_MessageNewFromSerializedJson(&made, text.data(), text.size()));
    const Message message(made, TRITONSERVER_MessageDelete);
    check(TRITONBACKEND_ModelSetConfig(model, kConfigVersion, made));
}

std::string find_file(TRITONBACKEND_Model *model, const std::string &stated) {
    TRITONBACKEND_ArtifactType kind;
    const auto folder = std::filesystem::path(ask<const char *>(TRITONBACKEND_ModelRepository, model, &kind)) /
                        std::to_string(ask<uint64_t>(TRITONBACKEND_ModelVersion, model));
    if (!stated.empty()) return folder / stated;
    const auto package = folder / "model.pt2", program = folder / "model.pte";
    if (exists(package) == exists(program)) {
        refuse(folder.string() + " must have either model.pt2 or model.pte; or set default_model_filename");
    }
    return exists(package) ? package : program;
}

std::vector<int32_t> parse_gpus(const std::string &list) {
    std::vector<int32_t> gpus;
    std::istringstream items(list);
    for (std::string item; std::getline(items >> std::ws, item, ',');) {
        int32_t ordinal = 0;
        const auto [end, error] = std::from_chars(item.data(), item.data() + item.size(), ordinal);
        if (error != std::errc() || *end) {
            refuse("the parameter device is \"" + list + "\", not ordinals with commas between them");
        }
        gpus.push_back(ordinal);
    }
    return gpus;
}

devbound_precision parse_precision(const std::string &name) {
    if (name == "strict") return DEVBOUND_PRECISION_STRICT;
    if (name == "pytorch") return DEVBOUND_PRECISION_PYTORCH;
    if (name == "tf32") return DEVBOUND_PRECISION_TF32;
    refuse("the parameter precision is \"" + name + "\", not strict, pytorch or tf32");
}

void read_parameters(const Json &parameters, Settings &settings) {
    for (const auto &[key, entry] : parameters.items()) {
        const std::string value = entry.at("string_value");
        if (key == "device") settings.gpus = parse_gpus(value);
        else if (key == "method") settings.method = value;
        else if (key == "declarations") settings.declarations = value;
        else if (key == "ranges") settings.ranges = value;
        else if (key == "precision") settings.precision = parse_precision(value);
        else refuse("the parameter " + key + " is none of device, method, declarations, ranges and precision");
    }
}

void read_groups(const Json &groups, Settings &settings) {
    const bool is_named = !settings.gpus.empty();
    for (const Json &group : groups) {
        if (group.at("kind") != (is_named ? "KIND_MODEL" : "KIND_GPU")) {
            refuse("an instance group is " + group.at("kind").get<std::string>() +
                   "; use KIND_GPU without the parameter device, or KIND_MODEL with it");
        }
        if (!is_named) settings.gpus.insert(settings.gpus.end(), group.at("gpus").begin(), group.at("gpus").end());
    }
    if (settings.gpus.empty()) refuse("no instance group names a GPU");
}

void check_batchable(const Port &port, const std::string &role, int64_t max_batch_size) {
    if (!port.is_known) return;
    if (port.least.empty() || port.least[0] > 1 || port.most[0] < max_batch_size) {
        refuse("max_batch_size is " + std::to_string(max_batch_size) + ", but the first size of " + role + " " +
               port.name + " cannot be everything from 1 to that; lower it, or export with such a dynamic size");
    }
}

std::string type_name(const Port &port) {
    return std::string("TYPE_") + TRITONSERVER_DataTypeString(triton_type(port.dtype, port.name));
}

Json describe(const Port &port, bool is_batched) {
    Json entry{{"name", port.name}, {"data_type", type_name(port)}, {"dims", Json::array()}};
    for (size_t dim = is_batched; dim < port.least.size(); ++dim) {
        entry["dims"].push_back(port.least[dim] == port.most[dim] ? port.least[dim] : -1);
    }
    // Triton has no tensors without dimensions.
    if (entry["dims"].empty()) {
        entry["dims"].push_back(1);
        if (is_batched) entry["reshape"] = {{"shape", Json::array()}};
    }
    return entry;
}

void check_stated(const Json &entries, const std::vector<Port> &ports, const std::string &role) {
    for (const Json &entry : entries) {
        const std::string name = entry.at("name"), type = entry.at("data_type");
        const auto port = std::find_if(ports.begin(), ports.end(), [&](const Port &it) { return it.name == name; });
        if (port == ports.end() || port->is_none) {
            std::string names;
            for (const Port &it : ports) names += it.is_none ? "" : " " + it.name;
            refuse("the configuration has the " + role + " " + name + ", but the file has only" + names);
        }
        if (port->is_known && type != type_name(*port)) {
            refuse(role + " " + name + " is " + type + " in the configuration, but " + type_name(*port) +
                   " in the file");
        }
    }
}

bool has_entry(const Json &entries, const Port &port) {
    return std::any_of(entries.begin(), entries.end(), [&](const Json &it) { return it.at("name") == port.name; });
}

// As if one method had all their inputs and outputs.
Signature joined(const Signatures &signatures) {
    Signature all = signatures.at(0);
    for (auto other = signatures.begin() + 1; other != signatures.end(); ++other) {
        all.inputs.insert(all.inputs.end(), other->inputs.begin(), other->inputs.end());
        all.outputs.insert(all.outputs.end(), other->outputs.begin(), other->outputs.end());
        all.has_state |= other->has_state;
    }
    return all;
}

void complete_ports(Json &config, const Signature &signature) {
    const int64_t max_batch_size = config.at("max_batch_size");
    Json &inputs = config["input"], &outputs = config["output"];
    check_stated(inputs, signature.inputs, "input");
    check_stated(outputs, signature.outputs, "output");
    for (const Port &port : signature.inputs) {
        if (max_batch_size) check_batchable(port, "input", max_batch_size);
        if (!has_entry(inputs, port)) inputs.push_back(describe(port, max_batch_size));
    }
    const bool serves_all = outputs.empty();
    for (const Port &port : signature.outputs) {
        if (port.is_none || !(serves_all || has_entry(outputs, port))) continue;
        if (max_batch_size) check_batchable(port, "output", max_batch_size);
        if (!serves_all) continue;
        if (!port.is_known)
            refuse("only running the model reveals " + port.name + "; state the outputs in config.pbtxt");
        outputs.push_back(describe(port, max_batch_size));
    }
}

void complete_scheduler(Json &config, const Signature &signature) {
    if (config.contains("sequence_batching")) return;
    if (signature.has_state) {
        if (config.contains("dynamic_batching")) {
            refuse("the model has state, which all clients would share; replace dynamic_batching by sequence_batching");
        }
        config["sequence_batching"] = {{"oldest", {{"max_candidate_sequences", kSequenceSlots}}},
                                       {"max_sequence_idle_microseconds", kSequenceIdle.count()}};
    } else if (config.at("max_batch_size") > 1 && !config.contains("dynamic_batching")) {
        config["dynamic_batching"] = Json::object();
    }
}

}  // namespace

Settings read_settings(TRITONBACKEND_Model *model) {
    const Json config = read_config(model);
    Settings settings;
    settings.file = find_file(model, config.at("default_model_filename"));
    read_parameters(config.at("parameters"), settings);
    read_groups(config.at("instance_group"), settings);
    settings.max_batch_size = config.at("max_batch_size");
    settings.preferred_batch_sizes =
        config.value(Json::json_pointer("/dynamic_batching/preferred_batch_size"), std::vector<int64_t>());
    if (const auto sequences = config.find("sequence_batching"); sequences != config.end()) {
        const int64_t slots =
            sequences->value(Json::json_pointer("/oldest/max_candidate_sequences"), settings.max_batch_size);
        settings.sequence_slots = std::max<int64_t>(slots, 1);
        settings.max_sequence_idle = std::chrono::microseconds(sequences->at("max_sequence_idle_microseconds"));
    }
    return settings;
}

void complete_config(TRITONBACKEND_Model *model, const Signatures &signatures) {
    const Signature signature = joined(signatures);
    const Json stated = read_config(model);
    Json config = stated;
    complete_ports(config, signature);
    // A request has the inputs of only one method.
    if (signatures.size() > 1) {
        for (Json &input : config["input"]) input["optional"] = true;
    }
    const bool may_complete = ask<bool>(TRITONBACKEND_ModelAutoCompleteConfig, model);
    if (may_complete || signature.has_state) complete_scheduler(config, signature);
    if (config == stated) return;
    if (!may_complete) {
        refuse("the configuration lacks an input, the outputs or sequence_batching, and the server does not let it be "
               "completed; add them, or drop --disable-auto-complete-config");
    }
    write_config(model, config);
}

}  // namespace devbound::triton
