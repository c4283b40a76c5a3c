// The hooks of PyTorch's pluggable allocator, and the only file that knows PyTorch's private types.
// PyTorch calls these on any thread, with or without the GIL, and until the process ends.
#include "library.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <stdexcept>
#include <unordered_map>
#include <vector>

namespace {

// c10::MempoolId_t.
using PoolId = std::pair<unsigned long long, unsigned long long>;
using StreamFilter = std::function<bool(void *)>;

// It names another stream on each thread, and a tensor may be freed on any.
void *const PER_THREAD_STREAM = reinterpret_cast<void *>(2);

// The blocks that were allocated in the captures that share a pool. Its graphs go on using those that PyTorch has
// freed, so only such captures get them again.
struct GraphPool {
    int graphs = 0;
    // By stream and size.
    std::multimap<std::pair<void *, size_t>, void *> reusable;
    // Those that a second stream has used.
    std::vector<void *> set_aside;
};

struct Capture {
    int device;
    PoolId pool;
    StreamFilter includes;
};

struct GraphBlock {
    std::weak_ptr<GraphPool> pool;
    size_t bytes;
};

using Streams = std::set<std::pair<int, void *>>;

struct Books {
    std::mutex lock;
    // Never shut down, since PyTorch keeps some blocks for good.
    std::set<int> devices;
    std::map<std::pair<int, PoolId>, std::shared_ptr<GraphPool>> pools;
    std::vector<Capture> captures;
    std::unordered_map<void *, GraphBlock> graph_blocks;
    // Every live block, with the streams that `record_stream` has named.
    std::unordered_map<void *, Streams> blocks;
};

Books &books = *new Books;

// PyTorch does not look for NULL, and gives Python a RuntimeError for this. Libraries know out of memory by its first
// words.
void throw_on(devbound_status status) {
    if (status == DEVBOUND_OK) return;
    const std::string start = status == DEVBOUND_ERROR_OUT_OF_MEMORY ? "CUDA out of memory. " : "";
    throw std::runtime_error(start + api->last_error());
}

// Under the lock.
void start(int device) {
    if (books.devices.count(device)) return;
    throw_on(api->init(device, nullptr));
    books.devices.insert(device);
}

// Under the lock.
std::shared_ptr<GraphPool> pool_capturing(int device, void *stream) {
    for (auto capture = books.captures.rbegin(); capture != books.captures.rend(); ++capture) {
        if (capture->device == device && capture->includes(stream)) return books.pools.at({device, capture->pool});
    }
    return nullptr;
}

// Under the lock. Blocks are not split, so one that is over twice too large is left for a better use.
void *reuse(const std::shared_ptr<GraphPool> &pool, size_t bytes, void *stream) {
    const auto fit = pool->reusable.lower_bound({stream, bytes});
    if (fit == pool->reusable.end() || fit->first.first != stream || fit->first.second / 2 > bytes) return nullptr;
    void *block = fit->second;
    books.graph_blocks[block] = {pool, fit->first.second};
    pool->reusable.erase(fit);
    return block;
}

void *allocate(size_t bytes, int device, void *stream) {
    if (bytes == 0) return nullptr;
    std::unique_lock held(books.lock);
    start(device);
    const auto pool = pool_capturing(device, stream);
    void *block = pool ? reuse(pool, bytes, stream) : nullptr;
    if (!block) {
        // This may wait for the GPU.
        held.unlock();
        throw_on(api->alloc(device, bytes, stream, &block));
        held.lock();
        if (pool) books.graph_blocks[block] = {pool, bytes};
    }
    books.blocks.try_emplace(block);
    return block;
}

// It runs in destructors, so it cannot report. A block that cannot be freed in its streams' order is freed after all
// work.
void free_block(void *block, size_t, int device, void *stream) noexcept {
    std::unique_lock held(books.lock);
    const auto entry = books.blocks.extract(block);
    if (!entry) return;
    const Streams &others = entry.mapped();
    const auto from_graph = books.graph_blocks.extract(block);
    if (const auto pool = from_graph ? from_graph.mapped().pool.lock() : nullptr) {
        if (others.empty()) pool->reusable.insert({{stream, from_graph.mapped().bytes}, block});
        else pool->set_aside.push_back(block);
        return;
    }
    // Graphs are replayed on any stream, and nothing can be ordered after the earlier work of a stream that is being
    // captured.
    bool is_ordered = !from_graph && stream != PER_THREAD_STREAM && (others.empty() || books.captures.empty());
    held.unlock();
    for (const auto &[its_device, other] : others) {
        if (other == PER_THREAD_STREAM || api->record_use(its_device, block, other)) is_ordered = false;
    }
    if (!is_ordered || api->free(device, block, stream)) api->free_unordered(device, block);
}

// PyTorch means all that the stream has queued by the time of the free, so devbound is told then.
void record_stream(void *block, void *stream) {
    const std::lock_guard held(books.lock);
    const auto found = books.blocks.find(block);
    // Such as a tensor from DLPack, which PyTorch's own allocator also ignores.
    if (found == books.blocks.end()) return;
    // PyTorch does not say whose the stream is, and every GPU has a default one.
    bool is_known = false;
    for (const int device : books.devices) {
        if (api->check_stream(device, stream)) continue;
        found->second.insert({device, stream});
        is_known = true;
    }
    if (!is_known) throw std::runtime_error("record_stream needs a stream of a GPU on which PyTorch has memory");
}

void begin_pool(int device, PoolId id, StreamFilter includes) {
    const std::lock_guard held(books.lock);
    start(device);
    auto &pool = books.pools[{device, id}];
    if (!pool) pool = std::make_shared<GraphPool>();
    ++pool->graphs;
    books.captures.push_back({device, id, std::move(includes)});
}

// Under the lock.
void end_capture(int device, PoolId id) {
    auto &captures = books.captures;
    const auto is_it = [&](const Capture &capture) { return capture.device == device && capture.pool == id; };
    captures.erase(std::remove_if(captures.begin(), captures.end(), is_it), captures.end());
}

void end_pool(int device, PoolId id) noexcept {
    const std::lock_guard held(books.lock);
    end_capture(device, id);
}

void release_pool(int device, PoolId id) noexcept {
    std::unique_lock held(books.lock);
    const auto found = books.pools.find({device, id});
    if (found == books.pools.end() || --found->second->graphs > 0) return;
    const GraphPool pool = std::move(*found->second);
    books.pools.erase(found);
    end_capture(device, id);
    held.unlock();
    for (const auto &entry : pool.reusable) api->free_unordered(device, entry.second);
    for (void *block : pool.set_aside) api->free_unordered(device, block);
}

void empty_cache() {
    std::unique_lock held(books.lock);
    // Trimming waits for the GPU.
    const auto devices = books.captures.empty() ? books.devices : std::set<int>();
    held.unlock();
    for (const int device : devices) throw_on(api->trim(device));
}

void set_memory_fraction(double fraction, int device) {
    std::unique_lock held(books.lock);
    start(device);
    held.unlock();
    devbound_device_info info{};
    info.size = sizeof info;
    throw_on(api->device_get_info(device, &info));
    // For devbound, 0 is no limit.
    throw_on(api->set_memory_limit(device, fraction >= 1 ? 0 : std::max<size_t>(1, fraction * info.memory_bytes)));
}

}  // namespace

// The addresses of `allocate` and `free`, and of the others by the name of PyTorch's setter for each.
void bind_torch_pool(nb::module_ &module) {
    nb::dict hooks;
    const auto add = [&](const char *name, auto *hook) { hooks[name] = reinterpret_cast<uintptr_t>(hook); };
    add("allocate", allocate);
    add("free", free_block);
    add("set_record_stream_fn", record_stream);
    add("set_begin_allocate_to_pool", begin_pool);
    add("set_end_allocate_to_pool_fn", end_pool);
    add("set_release_pool", release_pool);
    add("set_reset_fn", empty_cache);
    add("set_memory_fraction_fn", set_memory_fraction);
    module.attr("TORCH_HOOKS") = hooks;
}
