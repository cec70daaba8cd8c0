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

// The library allows one for each context and address, so graphs whose tensors start alike share the largest.
struct Registration {
  const Library* library;
  abi::Handle context;
  const void* data;
  abi::Element element;
  uint32_t bytes;
  abi::Handle handle;  // Null if the library refused, so that it is not asked again.
};

struct SharedBlock {
  const std::byte* data;
  int64_t bytes;
  int descriptor;
  std::vector<Registration> registrations;

  void forget_if(auto condition) {
    std::erase_if(registrations, [&](const Registration& made) {
      if (!condition(made)) return false;
      if (made.handle != nullptr) made.library->call().forget_memory(&made.handle, 1);
      return true;
    });
  }
  uintptr_t offset_of(const abi::Tensor& tensor) const {
    return reinterpret_cast<uintptr_t>(tensor.data) - reinterpret_cast<uintptr_t>(data);
  }
  const Registration* find(abi::Handle context, const abi::Tensor& tensor) const {
    for (const Registration& made : registrations) {
      if (made.context == context && made.data == tensor.data && made.element == tensor.element &&
          made.bytes >= tensor.bytes)
        return &made;
    }
    return nullptr;
  }
  void add(const Library& library, abi::Handle context, const abi::Tensor& tensor) {
    forget_if([&](const Registration& made) { return made.context == context && made.data == tensor.data; });
    const abi::Memory::Place place{
        .buffer_bytes = static_cast<uint64_t>(bytes), .descriptor = descriptor, .offset = offset_of(tensor)};
    const abi::Memory memory{.rank = tensor.rank, .sizes = tensor.sizes, .element = tensor.element, .place = &place};
    abi::Handle handle = nullptr;
    if (library.call().register_memory(context, &memory, 1, &handle) != 0) handle = nullptr;
    registrations.push_back({&library, context, tensor.data, tensor.element, tensor.bytes, handle});
  }
};

std::vector<SharedBlock>& shared_blocks() {
  static auto& blocks = *new std::vector<SharedBlock>;
  return blocks;
}

SharedBlock* block_of(const abi::Tensor& tensor) {
  for (SharedBlock& block : shared_blocks()) {
    if (std::cmp_less(block.offset_of(tensor), block.bytes) &&
        std::cmp_less_equal(block.offset_of(tensor) + tensor.bytes, block.bytes))
      return &block;
  }
  return nullptr;
}

}  // namespace

std::optional<Buffer> allocate_shared_memory(const Library& library, int64_t bytes) {
  constexpr int kSystemHeap = 25;
  constexpr uint32_t kCached = 1;
  static const std::optional<RpcMem> kRpcMem = find_rpcmem();
  if (!kRpcMem || bytes <= 0 || bytes > INT32_MAX) return std::nullopt;
  const RpcMem calls = *kRpcMem;
  void* memory = calls.allocate(kSystemHeap, kCached, static_cast<int>(bytes));
  if (memory == nullptr) return std::nullopt;
  std::memset(memory, 0, bytes);
  const auto release = [&library, calls](void* data) {
    const auto lock = library.lock();
    const auto block = std::ranges::find(shared_blocks(), data, &SharedBlock::data);
    if (block != shared_blocks().end()) {
      block->forget_if([](const Registration& /*made*/) { return true; });
      shared_blocks().erase(block);
    }
    calls.free(data);
  };
  Buffer buffer(std::shared_ptr<void>(memory, release), bytes);
  const auto lock = library.lock();
  shared_blocks().push_back({buffer.data(), bytes, calls.descriptor_of(memory)});
  return buffer;
}

void use_shared_memory(const Library& library, abi::Handle context, std::span<abi::Tensor> tensors) {
  // All are registered before any is used, as a later one may replace the registration of an earlier.
  for (const abi::Tensor& tensor : tensors) {
    SharedBlock* block = block_of(tensor);
    if (block != nullptr && block->find(context, tensor) == nullptr) block->add(library, context, tensor);
  }
  for (abi::Tensor& tensor : tensors) {
    const SharedBlock* block = block_of(tensor);
    const Registration* made = block != nullptr ? block->find(context, tensor) : nullptr;
    if (made == nullptr || made->handle == nullptr) continue;
    tensor.memory_kind = abi::MemoryKind::kRegistered;
    tensor.data = made->handle;
  }
}

void leave_shared_memory(abi::Handle context) {
  for (SharedBlock& block : shared_blocks())
    block.forget_if([&](const Registration& made) { return made.context == context; });
}

}  // namespace dragonet::qnn
