// The parts of Camshaft that are built only where their dependency is found, and loaded on first use.
#pragma once

#include <string_view>

namespace camshaft {

struct OptionalLibrary {
  /// It lies beside the main library.
  std::string_view file;
  /// Completes "this Camshaft was built without ...".
  std::string_view dependency;
  /// How to get the libraries that it needs.
  std::string_view remedy;

  /// A function with C linkage. Throws Code::kUnavailable.
  template <class Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(find(name));
  }
  void* find(const char* name) const;
};

inline constexpr OptionalLibrary kCudaLibrary = {"libcamshaft_cuda.so", "a CUDA toolkit",
                                                 "install CUDA 13, or the Python package's `cuda` extra"};
inline constexpr OptionalLibrary kMpiLibrary = {"libcamshaft_mpi.so", "MPI",
                                                "install the MPI library that it was built with"};

}  // namespace camshaft
