// Which steps share a launch with a product.
#include <algorithm>

#include "backend/cuda/kernels.h"
#include "backend/cuda/quantized/expansion.h"
#include "backend/cuda/scalar_code.h"
#include "backend/cuda/tensor_core/composite_products.h"
#include "backend/cuda/tensor_core/gemm.h"
#include "backend/cuda/tensor_core/loop_layout.h"
#include "backend/cuda/tensor_core/matvec.h"
#include "backend/cuda/tensor_core/norm_folding.h"
#include "backend/cuda/tensor_core/selectors.h"

namespace camshaft::cuda {
namespace {

using Kind = Instruction::Kind;

constexpr size_t kMostSiblings = 4;
/// Later steps that may join a kernel. A bound keeps the search linear, and buffers from living long.
constexpr StepId kLookAhead = 32;

class Grouper {
 public:
  explicit Grouper(Compilation& compilation) : compilation_(compilation) {}

  /// The product at `first`, or those after the norm there, with everything that can join them.
  std::optional<ProductGroup> find(StepId first, std::optional<StepId> norm) {
    const std::optional<Product> product = product_at(first);
    if (!product) return std::nullopt;
    ProductGroup group = {.norm = norm, .chains = {{*product}}};
    const bool follows = suits_matvec(*product);
    for (const StepId id : compilation_.readers(product->left().buffer)) {
      if (id > first + kLookAhead) break;
      std::optional<Product> sibling = id > first ? product_at(id) : std::nullopt;
      if (!sibling || !sibling->is_sibling_of(*product)) continue;
      if (group.chains.size() < kMostSiblings && compilation_.can_join(id, leaders(group)) &&
          suits_matvec(*sibling) == follows) {
        group.chains.push_back({*std::move(sibling)});
      } else if (takes_followers(*product) && suits_matvec(*sibling)) {
        add_gate(group, *sibling);
      }
    }
    for (ProductChain& chain : group.chains) {
      if (takes_followers(*product) && !chain.gate) chain.rotation = find_rotation(group, chain.product);
    }
    return group;
  }

  /// The products that alone read what a reducing loop makes, a whole row at a time.
  std::optional<ProductGroup> find_after_norm(StepId norm) {
    const Loop& loop = compilation_.step(norm).loop;
    const auto is_store = [](const Instruction& op) { return op.kind == Kind::kStore; };
    if (std::ranges::count_if(loop.code, is_store) != 1) return std::nullopt;
    const Access& store = std::ranges::find_if(loop.code, is_store)->access;
    const std::span<const StepId> readers = compilation_.readers(store.buffer);
    if (readers.empty() || !is_row_major(loop, store) || !compilation_.can_join(readers[0], std::array{norm})) {
      return std::nullopt;
    }
    std::optional<ProductGroup> group = find(readers[0], norm);
    if (!group || !takes_followers(group->first()) || !compilation_.is_private(store.buffer, group->steps())) {
      return std::nullopt;
    }
    const Product& first = group->first();
    const int64_t terms = first.channels();
    const bool has_rows =
        first.matrix == Access{store.buffer, {first.rows == Dim(1) ? first.matrix.strides[0] : terms, 1}} &&
        product(std::span(loop.sizes).last(loop.inner_axes)) == Dim(terms) &&
        product(loop.sizes) == first.rows * terms && terms % 8 == 0;
    const auto reloads = [&](StepId id) { return id != norm && touches(compilation_.step(id).loop, store.buffer); };
    if (!has_rows || most_matvec_rows(*group) < std::max<int64_t>(first.rows.lower(), 1) ||
        std::ranges::any_of(group->steps(), reloads)) {
      return std::nullopt;
    }
    return group;
  }

  bool suits_matvec(const Product& product) const {
    return !product.windows && !RowMoments::of(compilation_.step(product.id)).is_present() &&
           product.rows.lower() <= most_matvec_rows({});
  }

 private:
  std::optional<Product> product_at(StepId id) const {
    std::optional<Product> product = Product::of(compilation_, id);
    return product ? product : composite_product(compilation_, id);
  }

  /// Whether norms, gates and rotations can join it.
  bool takes_followers(const Product& product) const {
    return suits_matvec(product) && is_computed_in_float(product.operand);
  }

  static bool touches(const Loop& loop, BufferId buffer) {
    return std::ranges::any_of(loop.code, [&](const Instruction& op) { return op.access.buffer == buffer; });
  }

  /// The steps that all the products may depend on.
  static std::vector<StepId> leaders(const ProductGroup& group) {
    return group.norm ? std::vector{*group.norm} : std::vector<StepId>();
  }

  /// The one buffer through which step `later` depends on the product, which fills it in row-major order.
  std::optional<BufferId> find_link(const ProductGroup& group, const Product& product, StepId later) const {
    std::vector<StepId> earlier = leaders(group);
    earlier.push_back(product.id);
    if (!compilation_.can_join(later, earlier)) return std::nullopt;
    const Loop& loop = compilation_.step(later).loop;
    std::optional<BufferId> link;
    for (const Instruction& op : product.epilogue.code) {
      if (op.kind != Kind::kStore || !touches(loop, op.access.buffer)) continue;
      const BufferId buffer = op.access.buffer;
      if (link || !is_row_major(product.epilogue, op.access) || !is_computed_in_float(op.dtype) ||
          compilation_.writers(buffer).size() != 1 || !accesses_to(loop, Kind::kGather, buffer).empty()) {
        return std::nullopt;
      }
      link = buffer;
    }
    return link;
  }

  void add_gate(ProductGroup& group, const Product& sibling) const {
    for (ProductChain& chain : group.chains) {
      if (chain.gate || chain.product.columns() != sibling.columns()) continue;
      const std::optional<BufferId> link = find_link(group, chain.product, sibling.id);
      const auto is_same_element = [&](int i) {
        return is_row_major(sibling.epilogue, sibling.epilogue.code[i].access);
      };
      if (link && std::ranges::all_of(accesses_to(sibling.epilogue, Kind::kLoad, *link), is_same_element)) {
        chain.gate = {sibling, *link};
        return;
      }
    }
  }

  /// How far apart the columns lie that `partner` swaps, if it walks one inner axis of size 2 backwards.
  static std::optional<int64_t> swap_distance(const Loop& loop, const Access& own, const Access& partner) {
    for (size_t axis = loop.sizes.size() - loop.inner_axes; axis < loop.sizes.size(); ++axis) {
      Access swapped = own;
      swapped.offset = own.strides[axis];
      swapped.strides[axis] = -own.strides[axis];
      if (loop.sizes[axis] == Dim(2) && swapped == partner) return own.strides[axis].value();
    }
    return std::nullopt;
  }

  std::optional<Rotation> find_rotation(const ProductGroup& group, const Product& product) const {
    const std::vector<BufferId> written = compilation_.step(product.id).writes();
    if (written.size() != 1 || compilation_.readers(written[0]).empty()) return std::nullopt;
    const StepId id = compilation_.readers(written[0]).front();
    const Step& step = compilation_.step(id);
    if (step.kind != Step::Kind::kLoop || step.loop.reduces() || !find_link(group, product, id)) return std::nullopt;
    const std::vector<int> loads = accesses_to(step.loop, Kind::kLoad, written[0]);
    if (loads.size() != 2 || camshaft::product(step.loop.sizes) != product.rows * product.columns())
      return std::nullopt;
    for (const int own : {0, 1}) {
      std::optional<Loop> loop = as_epilogue(step.loop, loads[own], product.columns());
      if (!loop) continue;
      Access& partner = loop->code[loads[1 - own]].access;
      if (const std::optional<int64_t> distance = swap_distance(*loop, loop->code[loads[own]].access, partner)) {
        partner.buffer = compilation_.schedule.add_temporary(DType::kF32, 0);
        return Rotation{id, *loop, written[0], partner.buffer, *distance};
      }
    }
    return std::nullopt;
  }

  Compilation& compilation_;
};

void add_products(Compilation& compilation, std::vector<Product> siblings, int64_t fewest_rows, Kernels& kernels) {
  if (operand_type(compilation.target, *compilation.step(siblings[0].id).node) || !siblings[0].blocks) {
    kernels.push_back(make_gemm(compilation, std::move(siblings), fewest_rows));
    return;
  }
  for (const Product& product : siblings) kernels.push_back(make_expanding_product(compilation, product, fewest_rows));
}

/// The group's steps for any number of rows.
Kernels tiled_kernels(Compilation& compilation, const ProductGroup& group, int64_t fewest_rows) {
  Kernels kernels;
  const auto add_loop = [&](StepId id) {
    kernels.push_back(make_kernel(plain_calls(compilation, compilation.step(id))));
  };
  if (group.norm) add_loop(*group.norm);
  std::vector<Product> siblings;
  for (const ProductChain& chain : group.chains) siblings.push_back(chain.product);
  add_products(compilation, std::move(siblings), fewest_rows, kernels);
  for (const ProductChain& chain : group.chains) {
    if (chain.gate) add_products(compilation, {chain.gate->product}, fewest_rows, kernels);
    if (chain.rotation) add_loop(chain.rotation->id);
  }
  return kernels;
}

Selection select_group(Compilation& compilation, const ProductGroup& group) {
  const Dim& rows = group.first().rows;
  const int64_t few = Grouper(compilation).suits_matvec(group.first()) ? most_matvec_rows(group) : 0;
  std::vector<Kernels> options(2);
  if (few > 0) options[0].push_back(make_matvec(compilation, group));
  if (rows.upper() > few) options[1] = tiled_kernels(compilation, group, few + 1);
  const auto pick = [few](int64_t actual) -> size_t { return actual > few; };
  return {make_choice(compilation.sizes.add(rows), std::move(options), pick), group.steps()};
}

/// A convolution of few channels reads its image from where it is, as a model's first does from channels-first input.
Selection select_after_copy(Compilation& compilation, StepId copy) {
  const Step& step = compilation.step(copy);
  const std::vector<BufferId> written = step.writes();
  if (written.size() != 1 || compilation.readers(written[0]).size() != 1) return {};
  const std::vector<StepId> steps = {copy, compilation.readers(written[0]).front()};
  std::optional<Product> product = Product::of(compilation, steps[1]);
  if (!product || !gathers_left_operand(*product) || !compilation.can_join(steps[1], steps) ||
      !compilation.is_private(written[0], steps) || !accesses_to(product->epilogue, Kind::kLoad, written[0]).empty()) {
    return {};
  }
  const std::optional<View> source = source_of_copy(step.loop, product->left());
  if (!source || !is_computed_in_float(compilation.buffer(source->buffer).dtype)) return {};
  product->windows->input = *source;
  return {make_gemm(compilation, {*product}), steps};
}

}  // namespace

Selection select_products(Compilation& compilation, StepId first) {
  const Step& step = compilation.step(first);
  Grouper grouper(compilation);
  const bool is_loop = step.kind == Step::Kind::kLoop;
  if (is_loop && !step.loop.reduces()) return select_after_copy(compilation, first);
  const std::optional<ProductGroup> group =
      is_loop ? grouper.find_after_norm(first) : grouper.find(first, std::nullopt);
  return group ? select_group(compilation, *group) : Selection();
}

}  // namespace camshaft::cuda
