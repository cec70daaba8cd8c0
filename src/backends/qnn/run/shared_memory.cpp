#include "backends/qnn/run/shared_memory.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>

namespace dragonet::qnn {
namespace {

struct RpcMem {
  void* (*allocate)(int heap, uint32_t flags, int bytes) = nullptr;
  void (*free)(void* memory) = nullptr;
  int (*descriptor_of)(void* memory) = nullptr;
};

std::optional<RpcMem> find_rpcmem() {
  void* library = dlopen("libcdsprpc.so", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return std::nullopt;
  RpcMem calls;
  const auto find = [&]<class T>(T& function, const char* name) {
    function = reinterpret_cast<T>(dlsym(library, name));
    return function != nullptr;
  };
  const bool whole = find(calls.allocate, "rpcmem_alloc") && find(calls.free, "rpcmem_free") &&
                     find(calls.descriptor_of, "rpcmem_to_fd");
  return whole ? std::optional(calls) : std::nullopt;
}

const RpcMem* rpcmem() {
  static const std::optional<RpcMem> kCalls = find_rpcmem();
  return kCalls ? &*kCalls : nullptr;
}

struct SharedBlock {
  std::byte* data;
  int64_t bytes;
  int descriptor;
  abi::Handle transit_of;  // The context whose Transit this is, or null if a Buffer owns the block.

  uintptr_t offset_of(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(data);
  }
  bool has(const void* address) const { return std::cmp_less(offset_of(address), bytes); }
};

// The library allows one registration for each context and address, so tensors that start at the same address share the
// largest one.
struct Registration {
  const void* data;
  abi::Handle context;
  const Library* library;
  abi::Element element;
  uint32_t bytes;
  abi::Handle handle;  // Null if the library refused, so that it is not asked again.

  void forget() const {
    if (handle != nullptr) library->call().forget_memory(&handle, 1);
  }
};

struct SharedMemory {
  std::vector<SharedBlock> blocks;
  std::vector<Registration> registrations;  // Sorted by address, since each token looks up hundreds.
};

SharedMemory& shared() {
  static auto& memory = *new SharedMemory;
  return memory;
}

std::byte* add_block(int64_t bytes, abi::Handle transit_of) {
  constexpr int kSystemHeap = 25;
  constexpr uint32_t kCached = 1;
  if (rpcmem() == nullptr || bytes <= 0 || bytes > INT32_MAX) return nullptr;
  auto* data = static_cast<std::byte*>(rpcmem()->allocate(kSystemHeap, kCached, static_cast<int>(bytes)));
  if (data != nullptr) shared().blocks.push_back({data, bytes, rpcmem()->descriptor_of(data), transit_of});
  return data;
}

// Frees the block at `data`, and all that belongs to `context`. Either may be null.
void release(const void* data, abi::Handle context) {
  const auto goes = [&](const SharedBlock& block) {
    return block.data == data || (context != nullptr && block.transit_of == context);
  };
  const auto freed = std::ranges::find(shared().blocks, data, &SharedBlock::data);
  std::erase_if(shared().registrations, [&](const Registration& made) {
    const bool ends = made.context == context || (freed != shared().blocks.end() && freed->has(made.data));
    if (ends) made.forget();
    return ends;
  });
  std::erase_if(shared().blocks, [&](const SharedBlock& block) {
    if (goes(block)) rpcmem()->free(block.data);
    return goes(block);
  });
}

const SharedBlock* block_of(const abi::Tensor& tensor) {
  for (const SharedBlock& block : shared().blocks) {
    if (block.has(tensor.data) && std::cmp_less_equal(block.offset_of(tensor.data) + tensor.bytes, block.bytes))
      return &block;
  }
  return nullptr;
}

// Returns the tensor's handle, and registers it first if needed. Returns null if the tensor is not in shared memory, or
// if the library refuses it.
abi::Handle handle_of(const Library& library, abi::Handle context, const abi::Tensor& tensor) {
  std::vector<Registration>& all = shared().registrations;
  auto made = std::ranges::lower_bound(all, tensor.data, {}, &Registration::data);
  while (made != all.end() && made->data == tensor.data && made->context != context) ++made;
  const bool is_known = made != all.end() && made->data == tensor.data;
  if (is_known && made->element == tensor.element && made->bytes >= tensor.bytes) return made->handle;
  const SharedBlock* block = block_of(tensor);
  if (block == nullptr) return nullptr;
  if (!is_known) made = all.insert(made, Registration{.element = tensor.element});
  made->forget();
  *made = {tensor.data, context, &library, tensor.element, tensor.bytes, nullptr};
  const abi::Memory::Place place{.buffer_bytes = static_cast<uint64_t>(block->bytes),
                                 .descriptor = block->descriptor,
                                 .offset = block->offset_of(tensor.data)};
  const abi::Memory memory{.rank = tensor.rank, .sizes = tensor.sizes, .element = tensor.element, .place = &place};
  if (library.call().register_memory(context, &memory, 1, &made->handle) != 0) made->handle = nullptr;
  return made->handle;
}

int64_t room_in_transit(const abi::Tensor& tensor) {
  return block_of(tensor) != nullptr ? 0 : round_up(int64_t{tensor.bytes}, kAlignment);
}

}  // namespace

std::optional<Buffer> allocate_shared_memory(const Library& library, int64_t bytes) {
  auto lock = library.lock();
  void* memory = add_block(bytes, nullptr);
  lock.unlock();
  if (memory == nullptr) return std::nullopt;
  std::memset(memory, 0, bytes);
  const auto free = [&library](void* data) {
    const auto held = library.lock();
    release(data, nullptr);
  };
  return Buffer(std::shared_ptr<void>(memory, free), bytes);
}

bool use_shared_memory(const Library& library, abi::Handle context, std::span<abi::Tensor> tensors, Transit& transit) {
  int64_t needed = 0;
  for (const abi::Tensor& tensor : tensors) needed += room_in_transit(tensor);
  if (needed > std::ssize(transit)) {
    release(transit.data(), nullptr);
    std::byte* const data = add_block(needed, context);
    transit = Transit(data, data != nullptr ? needed : 0);
  }
  std::byte* next = transit.data();
  for (abi::Tensor& tensor : tensors) {
    if (const int64_t room = next != nullptr ? room_in_transit(tensor) : 0; room > 0) {
      if (tensor.role == abi::Role::kInput) std::memcpy(next, tensor.data, tensor.bytes);
      tensor.data = std::exchange(next, next + room);
    }
    // All tensors are registered before any handle is used, since a later registration may replace an earlier one.
    handle_of(library, context, tensor);
  }
  bool has_all = true;
  for (abi::Tensor& tensor : tensors) {
    const abi::Handle handle = handle_of(library, context, tensor);
    has_all = has_all && handle != nullptr;
    if (handle == nullptr) continue;
    tensor.memory_kind = abi::MemoryKind::kRegistered;
    tensor.data = handle;
  }
  return has_all;
}

void collect_outputs(std::span<const abi::Tensor> tensors, Transit transit) {
  if (transit.empty()) return;
  const std::byte* next = transit.data();
  for (const abi::Tensor& tensor : tensors) {
    const int64_t room = room_in_transit(tensor);
    if (room > 0 && tensor.role == abi::Role::kOutput) std::memcpy(const_cast<void*>(tensor.data), next, tensor.bytes);
    next += room;
  }
}

void leave_shared_memory(abi::Handle context) { release(nullptr, context); }

}  // namespace dragonet::qnn
