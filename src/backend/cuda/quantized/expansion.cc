#include "backend/cuda/quantized/expansion.h"

#include "backend/cuda/kernels.h"
#include "base/format.h"

namespace camshaft::cuda {

KernelPtr make_expanding_product(Compilation& compilation, const Product& product, int64_t fewest_rows) {
  const BlockWeights& blocks = *product.blocks;
  const PackedWeights packed = blocks.pack(compilation.weights);
  const int64_t pitch = blocks.steps() * kBlockStepTerms;
  const Dim is_run = clamp(product.rows - (fewest_rows - 1), 0, 1);
  const BufferId expanded = compilation.schedule.add_temporary(DType::kF32, is_run * (product.columns() * pitch));

  KernelSource source(compilation);
  source.include("weight_formats.cuh");
  const std::string codes = source.weights(packed.address, DType::kU8);
  const std::string body =
      format("expand_weights<{}>({}, {}, {}, {}, {});\n", blocks.format().type_name("float"), codes,
             packed.padded_columns, product.columns(), blocks.steps(), source.write(expanded));
  const Call expand = source.finish(
      "expand", body,
      {.grid = {blocks.steps() * packed.padded_columns / kColumnGroup, 1, 1}, .threads = 4 * kColumnGroup});

  Step step = compilation.step(product.id);
  step.kind = Step::Kind::kMatMul;
  step.inputs = {product.matrix, {{expanded, {1, pitch}}, {product.channels(), product.columns()}}};
  return make_kernel({expand, product_call(compilation, step)});
}

}  // namespace camshaft::cuda
