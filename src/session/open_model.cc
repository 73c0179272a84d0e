#include "session/open_model.h"

#include <array>

#include "base/naming_file.h"
#include "camshaft/tf/saved_model.h"
#include "frontend/onnx/onnx.h"
#include "frontend/onnx/parser.h"
#include "frontend/tensorflow/source.h"
#include "runtime/engine_file.h"

namespace camshaft {
namespace {

using namespace std::string_view_literals;

struct Lookalike {
  std::string_view start;
  std::string_view description;
};

constexpr std::array kLookalikes = {
    Lookalike{"version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
    Lookalike{"<", "an HTML or XML page, as a failed download leaves; download the model again"},
    Lookalike{"\x1f\x8b", "a gzip archive; unpack it first"},
    Lookalike{
        "PK\x03\x04",
        "a zip archive, as a PyTorch checkpoint or a .keras file is; export the model to ONNX or as a SavedModel"},
    Lookalike{"\x80\x02", "a Python pickle, as an old PyTorch checkpoint is; export the model to ONNX"},
    Lookalike{"\x89HDF", "an HDF5 (.h5) file; load it in Keras and export it as a SavedModel"},
    Lookalike{"node {", "a GraphDef in text format; write it in binary, with tf.io.write_graph(..., as_text=False)"},
    Lookalike{"GGUF", "a GGUF file; use an ONNX export of the model"},
    Lookalike{"\x93NUMPY", "a NumPy array"},
};

void refuse_lookalikes(std::string_view text) {
  if (text.empty()) reject("expected a model, got an empty file");
  const std::string_view trimmed = text.substr(std::min(text.find_first_not_of(" \t\r\n\xef\xbb\xbf"), text.size()));
  for (const Lookalike& lookalike : kLookalikes) {
    if (trimmed.starts_with(lookalike.start)) reject("expected a model, got {}", lookalike.description);
  }
  if (text.size() > 10 && text.substr(5, 5) == "\0\0\0{\""sv)
    reject("expected a model, got safetensors weights, which hold no graph");
}

onnx::Model parse_onnx(const std::shared_ptr<const Blob>& blob,
                       const std::optional<std::filesystem::path>& data_folder) {
  if (!onnx::looks_like_model(blob->bytes())) refuse_lookalikes(as_text(blob->bytes()));
  return onnx::parse_model(blob, data_folder);
}

}  // namespace

onnx::Model onnx::load_model(const std::filesystem::path& path) {
  return parse_onnx(Blob::map(path), path.parent_path());
}

onnx::Model onnx::load_model(std::span<const std::byte> bytes,
                             const std::optional<std::filesystem::path>& data_folder) {
  return parse_onnx(Blob::copy(bytes), data_folder);
}

OpenedModel open_model(const std::filesystem::path& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) return tf::open_saved_model(path);
  if (path.stem() == "saved_model" && path.extension() == ".pb" &&
      !tf::looks_like_graph_def(Blob::map(path)->bytes())) {
    return tf::open_saved_model(std::filesystem::absolute(path).parent_path());
  }
  const std::shared_ptr<const Blob> blob = Blob::map(path);
  return naming_file(path, [&] { return open_model(blob); });
}

OpenedModel open_model(const std::shared_ptr<const Blob>& blob) {
  if (is_engine_file(blob->bytes())) return blob;
  if (tf::looks_like_graph_def(blob->bytes())) return tf::open_graph_def(blob);
  if (!onnx::looks_like_model(blob->bytes())) refuse_lookalikes(as_text(blob->bytes()));
  return onnx::open(blob);
}

}  // namespace camshaft
