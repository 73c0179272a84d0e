#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/file.h"
#include "camshaft/tensor.h"

namespace camshaft::onnx {

/// The type that a TensorProto.DataType number stands for.
DType dtype_from_code(int64_t code);

/// The file that a tensor from a TensorReader points into, or null.
std::shared_ptr<const Blob> file_behind(const Tensor& tensor);

struct NamedTensor {
  std::string name;
  Tensor value;
};

/// Reads the tensors of one model.
class TensorReader {
 public:
  TensorReader(std::shared_ptr<const Blob> model, std::optional<std::filesystem::path> data_folder)
      : model_(std::move(model)), data_folder_(std::move(data_folder)) {}

  /// A TensorProto.
  NamedTensor read(Bytes message);
  /// A SparseTensorProto, with its zeros filled in.
  NamedTensor read_sparse(Bytes message);

 private:
  struct Fields;

  Tensor read_external(const Fields& fields);
  const std::shared_ptr<const Blob>& data_file(const std::string& location);

  std::shared_ptr<const Blob> model_;
  std::optional<std::filesystem::path> data_folder_;
  std::map<std::filesystem::path, std::shared_ptr<const Blob>> data_files_;
};

/// A StringStringEntryProto.
std::pair<std::string, std::string> read_string_pair(Bytes message);

}  // namespace camshaft::onnx
