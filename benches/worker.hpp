// What every benchmark worker shares: it offers named contenders, and takes samples of one when run.py asks.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <iterator>
#include <map>
#include <string>
#include <vector>

inline void require(bool holds, const std::string &otherwise) {
    if (holds) return;
    std::cerr << otherwise << std::endl;
    std::_Exit(1);
}

template <typename Work>
double microseconds(Work &&work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

// The time of one call, for calls that are too short to time alone.
template <typename Work>
double microseconds_each(int count, Work &&work) {
    return microseconds([&] { for (int i = 0; i < count; ++i) work(); }) / count;
}

inline std::vector<char> read_file(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    require(file.good(), "cannot read " + path);
    std::vector<char> bytes(std::filesystem::file_size(path));
    require(bool(file.read(bytes.data(), bytes.size())), "cannot read all of " + path);
    return bytes;
}

// Compares with the model's first expected output, and then spoils `actual` so that a stale one cannot pass again.
inline void check_output(const std::string &folder, float *actual) {
    const auto bytes = read_file(folder + "/call0_out0.bin");
    const auto *expected = reinterpret_cast<const float *>(bytes.data());
    for (size_t i = 0; i < bytes.size() / sizeof(float); ++i) {
        require(std::fabs(actual[i] - expected[i]) <= 1e-4f, "wrong output from " + folder);
        actual[i] = NAN;
    }
}

struct Contender {
    std::function<double()> sample;
    // Runs after each block of samples.
    std::function<void()> check = [] {};
};

// Each is set up when it is first asked for.
using Contenders = std::map<std::string, std::function<Contender()>>;

// Answers each line "NAME COUNT" of stdin with a line of COUNT samples. A count of 0 only asks for an answer.
inline void serve(const Contenders &offered) {
    std::map<std::string, Contender> ready;
    std::string name;
    for (int count; std::cin >> name >> count;) {
        if (count == 0) {
            std::cout << "\nsamples:" << std::endl;
            continue;
        }
        require(offered.count(name), "no contender is called " + name);
        if (!ready.count(name)) ready.emplace(name, offered.at(name)());
        std::vector<double> samples(count);
        for (double &sample : samples) sample = ready.at(name).sample();
        ready.at(name).check();
        std::cout << "\nsamples:";
        for (double sample : samples) std::cout << ' ' << sample;
        std::cout << std::endl;
    }
}
