// Generates tokens greedily with a model whose methods `prefill` and `decode` share a key-value cache, and then goes
// back to the end of the prompt for a second answer, which starts with the next best token.
//
//     generate MODEL GPU COUNT TOKEN...
//
// Both methods take tokens as int64 [1, n] and their positions as int64 [n], and return float32 logits whose last row
// is that of the last token. The export must let `prefill` take the prompt's length.
#include <algorithm>
#include <devbound.hpp>
#include <iostream>
#include <limits>
#include <numeric>

using devbound::Tensor;
using Tokens = std::vector<int64_t>;

// Puts `tokens` into the cache from `start` on, and returns the logits of the token after them.
static std::vector<float> feed(const devbound::Program &method, const Tokens &tokens, int64_t start,
                               const devbound::Stream &stream) {
    const auto count = static_cast<int64_t>(tokens.size());
    Tokens positions(tokens.size());
    std::iota(positions.begin(), positions.end(), start);
    const auto outputs =
        method.run({Tensor::host(tokens.data(), {1, count}), Tensor::host(positions.data(), {count})}, stream).value();
    const auto logits = outputs.at(0).to_host<float>().value();
    return {logits.end() - outputs[0].tensor().shape().back(), logits.end()};
}

static int64_t best(const std::vector<float> &logits) {
    return std::max_element(logits.begin(), logits.end()) - logits.begin();
}

static void answer(const devbound::Model &model, int64_t token, int64_t position, int count,
                   const devbound::Stream &stream) {
    const auto decode = model.method("decode").value();
    std::cout << token;
    while (--count > 0) {
        token = best(feed(decode, {token}, position++, stream));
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
    devbound_load_options options{};
    options.flags = DEVBOUND_LOAD_SHARED_STATE;  // prefill and decode have one cache
    const auto model = gpu.load_model(arguments[1], options).value();

    auto logits = feed(model.method("prefill").value(), prompt, 0, stream);
    // It has the same weights and a copy of the cache, so the prompt is read only once.
    const auto other = model.fork(stream).value();
    answer(model, best(logits), length, std::stoi(arguments[3]), stream);

    logits[static_cast<size_t>(best(logits))] = std::numeric_limits<float>::lowest();
    answer(other, best(logits), length, std::stoi(arguments[3]), stream);
} catch (const std::exception &error) {
    std::cerr << "generate: " << error.what() << '\n';
    return 1;
}
