// Writing one CUDA kernel as text, and launching it.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "backend/cuda/compilation.h"

namespace camshaft::cuda {

struct Function;

struct LaunchShape {
  /// In blocks. A launch with no blocks is skipped, which is also how a size picks one of several variants.
  std::array<Dim, 3> grid = {1, 1, 1};
  int threads = 256;
  /// Dynamic shared memory, seen as `shared_memory` and aligned to 1024 bytes.
  int shared_bytes = 0;
  std::array<int, 3> cluster = {1, 1, 1};
  /// Blocks that should fit on one multiprocessor, which bounds the registers. 0 leaves that to the compiler.
  int resident_blocks = 0;
  /// Gives up cache for shared memory. Only kernels that agree on this can be resident together.
  bool maximizes_shared_memory = false;
  /// Claims over half of a multiprocessor's shared memory. Blocks that start while the kernel before them still runs
  /// otherwise pair up where there is room, which doubles the time of one wave that is bound by arithmetic.
  bool is_alone = false;
};

/// Writes one argument of a launch.
using ArgumentWriter = std::function<void(const Frame& frame, void* target)>;

/// A generated kernel with its arguments and grid.
class Call {
 public:
  void launch(const Frame& frame) const;
  /// Skips the launch in runs where `condition` is 0.
  void require(SizeRef condition) { conditions_.push_back(condition); }

  std::vector<BufferId> reads;
  std::vector<BufferId> writes;

 private:
  friend class KernelSource;
  struct Argument {
    size_t offset = 0;
    ArgumentWriter write;
  };

  std::shared_ptr<const Function> function_;
  std::vector<Argument> arguments_;
  std::array<SizeRef, 3> grid_;
  std::vector<SizeRef> conditions_;
  int threads_ = 0;
};

/// Runs the calls in order. Its reads and writes are theirs.
KernelPtr make_kernel(std::vector<Call> calls);
KernelPtr make_kernel(Call call);
/// Calls of which each run launches one: `make(true)` where `condition` is 1, and `make(false)` where it is 0.
std::vector<Call> either(Compilation& compilation, const Dim& condition, const std::function<Call(bool)>& make);

/// Dims up to this fit an `int` with room for the arithmetic of rounding up to a tile.
inline constexpr int64_t kSmallSize = int64_t{1} << 30;

/// The type of an element in memory: "float", "f16", "bf16", "i8", "u64"...
std::string storage_type(DType dtype);

/// Collects a kernel's definitions and arguments. The kernel takes one `const Args& a`; methods that add an argument
/// give the expression for it, and number arguments in order of first use, so that like layers print like text and are
/// compiled once. device/prelude.cuh is always included.
///
/// A kernel may start while those before it still run. Until it has called `await_inputs()` it may read only
/// constants and write nothing, and at least one thread of it must make that call.
class KernelSource {
 public:
  explicit KernelSource(Compilation& compilation) : compilation_(compilation) {}
  Compilation& compilation() const { return compilation_; }

  /// A pointer to the buffer's first element, of its storage_type.
  std::string read(BufferId buffer);
  std::string write(BufferId buffer);
  /// The same, moved on by the access's offset.
  std::string read(const Access& access);
  std::string write(const Access& access);
  /// A pointer to memory from Weights.
  std::string weights(const void* address, DType dtype);
  /// A literal for a constant. Either way an `int` if its bounds allow, and otherwise an `i64`.
  std::string size(const Dim& dim);
  /// `count` unsigned words that belong to this kernel and the running queue. They are zero, and it must leave them so.
  std::string counters(int count);
  /// A `Faults` for an index that is out of range at `origin`.
  std::string faults(const Origin* origin);
  /// Anything else that is worked out at launch, such as a tensor map.
  std::string argument(const std::string& type, size_t bytes, size_t alignment, ArgumentWriter write);

  /// A file of device/, by its name there. Included before `Args` is defined.
  void include(const std::string& file);
  /// Text at file scope, after `Args`.
  void define(const std::string& text) { definitions_ += text; }
  /// `stem` and a number that this kernel has not used yet.
  std::string fresh_name(std::string_view stem);

  /// Registers the kernel with this body. `name` is an identifier for profilers, never the user's text.
  Call finish(std::string_view name, const std::string& body, const LaunchShape& shape);

 private:
  std::string buffer_argument(BufferId buffer);
  std::string offset_argument(const Access& access);

  Compilation& compilation_;
  Call call_;
  std::string includes_;
  std::string members_;
  std::string definitions_;
  size_t argument_bytes_ = 0;
  int names_ = 0;
  std::map<BufferId, std::string> buffers_;
  std::map<std::pair<BufferId, Fingerprint>, std::string> offset_buffers_;
  std::map<Fingerprint, std::string> sizes_;
};

}  // namespace camshaft::cuda
