// From CUDA source to machine code.
#pragma once

#include <string>

namespace camshaft::cuda {

/// Stands for a source together with the files that it may include and the architecture.
std::string source_key(const std::string& source, int architecture);

/// Compiles, unless the disk cache has the result. The cache lies in $CAMSHAFT_CACHE_DIR (empty: no cache), else in
/// camshaft/ under the user's cache folder. Safe on any thread.
std::string compile_to_cubin(const std::string& source, int architecture);

}  // namespace camshaft::cuda
