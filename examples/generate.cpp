// Generates tokens greedily with a package that `devbound-export` made of a language model. It then goes back to the end
// of the prompt for a second answer, which starts with the next best token.
//
//     generate MODEL GPU COUNT TOKEN...
//
// An answer ends at a stop token, after COUNT tokens, or at the end of the cache.
#include <algorithm>
#include <devbound.hpp>
#include <iostream>
#include <limits>
#include <sstream>

using devbound::Tensor;
using Tokens = std::vector<int64_t>;

// The outputs of `prefill` and of `decode`.
enum { NEXT_TOKENS, LOGITS };

// Of an entry of the metadata, such as "1024" or "[2, 7]".
static Tokens numbers_in(const std::string &entry) {
    std::istringstream text(entry.substr(entry.front() == '['));
    Tokens numbers;
    for (int64_t number; text >> number; text.ignore()) numbers.push_back(number);
    return numbers;
}

// Goes on from `token`, which is to be put at `position`. The conversation is in the cache's first slot.
static void answer(const devbound::Model &model, int64_t token, int64_t position, int count,
                   const devbound::Stream &stream) {
    const auto decode = model.method("decode").value();
    const auto metadata = decode.metadata().value();
    const Tokens stop_tokens = numbers_in(metadata.at("devbound.generation.stop_tokens"));
    const int64_t context = numbers_in(metadata.at("devbound.generation.context")).at(0);
    const auto stops = [&] { return std::count(stop_tokens.begin(), stop_tokens.end(), token) > 0; };

    std::cout << token;
    for (; --count > 0 && position < context && !stops(); ++position) {
        const auto outputs = decode.run({Tensor::host(&token, {1}), Tensor::host(&position, {1})}, stream).value();
        token = outputs.at(NEXT_TOKENS).to_host<int64_t>().value().at(0);
        std::cout << ' ' << token << std::flush;
    }
    std::cout << '\n';
}

int main(int count, char **arguments) try {
    if (count < 5) return std::cerr << "usage: generate MODEL GPU COUNT TOKEN...\n", 2;
    Tokens prompt;
    for (int index = 4; index < count; ++index) prompt.push_back(std::stoll(arguments[index]));
    const auto length = static_cast<int64_t>(prompt.size());

    const auto gpu = devbound::Device::open(std::stoi(arguments[2])).value();
    const auto stream = gpu.create_stream().value();
    const auto model = gpu.load_model(arguments[1]).value();

    const int64_t slot = 0;
    const auto prefill = model.method("prefill").value();
    const auto outputs = prefill.run({Tensor::host(prompt.data(), {1, length}), Tensor::host(&slot, {1})}, stream).value();
    const int64_t best = outputs.at(NEXT_TOKENS).to_host<int64_t>().value().at(0);
    // It has the same weights and a copy of the cache, so the prompt is read only once.
    const auto other = model.fork(stream).value();
    answer(model, best, length, std::stoi(arguments[3]), stream);

    auto logits = outputs.at(LOGITS).to_host<float>().value();
    logits.at(static_cast<size_t>(best)) = std::numeric_limits<float>::lowest();
    answer(other, std::max_element(logits.begin(), logits.end()) - logits.begin(), length, std::stoi(arguments[3]), stream);
} catch (const std::exception &error) {
    std::cerr << "generate: " << error.what() << '\n';
    return 1;
}
