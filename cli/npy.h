// NumPy's .npy and .npz files.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/file.h"
#include "camshaft/tensor.h"

namespace camshaft::cli {

/// NumPy stores the types of ml_dtypes as nameless bytes. Those are read as `expected`, if that is such a type.
Tensor read_npy(Bytes file, std::optional<DType> expected = std::nullopt);
/// Strings become Unicode if all are UTF-8, and bytes otherwise.
std::string write_npy(const Tensor& tensor);

using Arrays = std::map<std::string, Tensor>;
using ExpectedType = std::function<std::optional<DType>(const std::string& name)>;

Arrays read_npz(Bytes file, const ExpectedType& expected);
std::string write_npz(const Arrays& arrays);

}  // namespace camshaft::cli
