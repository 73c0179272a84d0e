#include "backend/cuda/cubin.h"

#include <nvrtc.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <vector>

#include "base/file.h"
#include "base/format.h"
#include "base/hash.h"

namespace camshaft::cuda {
namespace {

namespace fs = std::filesystem;

struct DeviceFile {
  const char* name;
  const char* text;
};
constexpr DeviceFile kDeviceFiles[] = {
#include "device_files.inc"
};

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) fail(Code::kInternal, "NVRTC failed: {}", nvrtcGetErrorString(status));
}

class Program {
 public:
  explicit Program(const std::string& source) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const DeviceFile& file : kDeviceFiles) {
      names.push_back(file.name);
      texts.push_back(file.text);
    }
    check(nvrtcCreateProgram(&handle_, source.c_str(), "kernel.cu", static_cast<int>(names.size()), texts.data(),
                             names.data()));
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { nvrtcDestroyProgram(&handle_); }

  bool compile(int architecture) {
    // The suffix unlocks Hopper's own matrix instructions.
    const std::string target = format("--gpu-architecture=sm_{}{}", architecture, architecture == 90 ? "a" : "");
    const std::array options = {target.c_str(), "--std=c++20", "--device-as-default-execution-space", "--minimal",
                                "--disable-warnings"};
    return nvrtcCompileProgram(handle_, options.size(), options.data()) == NVRTC_SUCCESS;
  }
  std::string log() const { return fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str(); }
  std::string cubin() const { return fetch(nvrtcGetCUBINSize, nvrtcGetCUBIN); }

 private:
  std::string fetch(decltype(&nvrtcGetCUBINSize) get_size, decltype(&nvrtcGetCUBIN) get) const {
    size_t size = 0;
    check(get_size(handle_, &size));
    std::string text(size, '\0');
    check(get(handle_, text.data()));
    return text;
  }

  nvrtcProgram handle_ = nullptr;
};

fs::path cache_folder() {
  if (const char* chosen = std::getenv("CAMSHAFT_CACHE_DIR")) return chosen;
  if (const char* caches = std::getenv("XDG_CACHE_HOME"); caches && *caches) return fs::path(caches) / "camshaft";
  const char* home = std::getenv("HOME");
  return home ? fs::path(home) / ".cache" / "camshaft" : fs::path();
}

fs::path cache_file(const std::string& source, int architecture) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return {};
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return folder / format("nvrtc-{}.{}", major, minor) / (source_key(source, architecture) + ".cubin");
}

// A file is a cubin and then its checksum. The cache only saves time, so one that cannot be used is passed over.
std::optional<std::string> read_cached(const fs::path& path) try {
  if (std::error_code error; !fs::is_regular_file(path, error)) return std::nullopt;
  const auto blob = Blob::map(path);
  uint64_t sum = 0;
  if (blob->bytes().size() <= sizeof sum) return std::nullopt;
  const Bytes cubin = blob->bytes().first(blob->bytes().size() - sizeof sum);
  std::memcpy(&sum, cubin.data() + cubin.size(), sizeof sum);
  return sum == checksum(cubin) ? std::optional(std::string(as_text(cubin))) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

void write_cached(const fs::path& path, const std::string& cubin) try {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  const uint64_t sum = checksum(as_bytes(cubin));
  write_file_atomically(path, [&](const ByteSink& write) {
    write(as_bytes(cubin));
    write(std::as_bytes(std::span(&sum, 1)));
  });
} catch (const Error&) {
  return;
}

}  // namespace

std::string source_key(const std::string& source, int architecture) {
  static const uint64_t files =
      checksum(as_bytes(join(kDeviceFiles, "", [](const DeviceFile& file) { return file.text; })));
  const Fingerprint print = fingerprint(as_bytes(format("{} {}", files, source)));
  return format("sm_{}-{:016x}{:016x}", architecture, print.high, print.low);
}

std::string compile_to_cubin(const std::string& source, int architecture) {
  const fs::path path = cache_file(source, architecture);
  if (std::optional<std::string> cached = read_cached(path)) return *std::move(cached);
  Program program(source);
  if (!program.compile(architecture)) {
    fail(Code::kInternal, "a generated kernel did not compile:\n{}\nIts source:\n{}", program.log(), source);
  }
  std::string cubin = program.cubin();
  if (!path.empty()) write_cached(path, cubin);
  return cubin;
}

}  // namespace camshaft::cuda
