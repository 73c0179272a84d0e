// TfIdfVectorizer. The pool of n-grams becomes a trie over token numbers, stored as sorted lists.
#include <algorithm>

#include "base/convert.h"
#include "frontend/onnx/call.h"
#include "frontend/onnx/operators/formulas.h"
#include "frontend/onnx/operators/lookup.h"
#include "ir/host_operation.h"

namespace camshaft::onnx {
namespace {

using namespace ops;

class Trie {
 public:
  explicit Trie(const Attributes& attributes)
      : edge_starts_(attributes.integers("edge_starts")),
        tokens_(attributes.integers("tokens")),
        children_(attributes.integers("children")),
        columns_(attributes.integers("columns")) {}

  /// Counts each n-gram of `shortest` to `longest` tokens that begins `row` and takes every `stride`-th token.
  void count(std::span<const int64_t> row, size_t stride, int64_t shortest, int64_t longest, float* counts) const {
    int64_t node = 0;
    for (int64_t length = 1; length <= longest && (length - 1) * stride < row.size(); ++length) {
      const int64_t token = row[(length - 1) * stride];
      const auto end = tokens_.begin() + edge_starts_[node + 1];
      const auto edge = std::lower_bound(tokens_.begin() + edge_starts_[node], end, token);
      if (edge == end || *edge != token) return;
      node = children_[edge - tokens_.begin()];
      if (length >= shortest && columns_[node] >= 0) ++counts[columns_[node]];
    }
  }

 private:
  const Sizes& edge_starts_;
  const Sizes& tokens_;
  const Sizes& children_;
  /// By node, where its n-gram is counted, or -1.
  const Sizes& columns_;
};

std::vector<Datum> run_count_ngrams(const HostCall& call) {
  const Attributes& attributes = call.attributes();
  const Trie trie(attributes);
  const int64_t rows = call.tensor(0).shape()[0];
  const int64_t length = call.tensor(0).shape()[1];
  const int64_t columns = call.node.types[0].shape[1].value();
  const int64_t longest = attributes.integer("longest");
  const Tensor counts(DType::kF32, {rows, columns});
  for (int64_t skip = 0; skip <= std::min(attributes.integer("skips"), length); ++skip) {
    // A single token is the same whatever is skipped.
    const int64_t shortest = std::max<int64_t>(attributes.integer("shortest"), skip > 0 ? 2 : 1);
    for (int64_t row = 0; row < rows; ++row) {
      const auto tokens = call.tensor(0).values<const int64_t>().subspan(row * length, length);
      float* own = counts.values<float>().data() + row * columns;
      for (int64_t first = 0; first < length; ++first)
        trie.count(tokens.subspan(first), skip + 1, shortest, longest, own);
    }
  }
  return {counts};
}

const HostOperationRegistration kCountNgrams("count_ngrams", {.run = run_count_ngrams});

/// `pool` holds the tokens of all 1-grams, then of all 2-grams, and so on.
Attributes build_trie(const Call& call, const Sizes& pool) {
  const Sizes& starts = call.integers("ngram_counts");
  const Sizes& indexes = call.integers("ngram_indexes");
  std::map<std::pair<int64_t, int64_t>, int64_t> edges;
  Sizes columns = {-1};
  auto index = indexes.begin();
  for (int64_t length = 1; length <= std::ssize(starts); ++length) {
    const int64_t end = length < std::ssize(starts) ? starts[length] : std::ssize(pool);
    if (starts[length - 1] < 0 || end > std::ssize(pool))
      reject("'ngram_counts' points outside the pool of {}", pool.size());
    for (int64_t first = starts[length - 1]; first <= end - length; first += length) {
      int64_t node = 0;
      for (int64_t i = first; i < first + length; ++i)
        node = edges.try_emplace({node, pool[i]}, edges.size() + 1).first->second;
      if (index == indexes.end() || *index < 0) reject("'ngram_indexes' lacks a column for an n-gram of the pool");
      columns.resize(edges.size() + 1, -1);
      columns[node] = *index++;
    }
  }
  Sizes edge_starts;
  Sizes tokens;
  Sizes children;
  for (const auto& [edge, child] : edges) {
    edge_starts.resize(edge.first + 1, std::ssize(tokens));
    tokens.push_back(edge.second);
    children.push_back(child);
  }
  edge_starts.resize(columns.size() + 1, std::ssize(tokens));
  return {{"edge_starts", edge_starts}, {"tokens", tokens}, {"children", children}, {"columns", columns}};
}

Value count_ngrams(const Call& call) {
  const Value x = call.input(0);
  if (x.rank() > 2) reject("rank of the input: expected 1 or 2, got {}", x.rank());
  const Tensor pool = required_list(call, {"pool_strings", "pool_int64s"});
  const Dim columns = Dim(std::ranges::max(to_integers(required_list(call, {"ngram_indexes"})))) + 1;
  Attributes attributes = build_trie(call, static_integers(find_keys(constant(call.module(), pool), pool), "its pool"));
  attributes.set("shortest", call.count("min_gram_length"));
  attributes.set("longest", call.count("max_gram_length"));
  attributes.set("skips", call.integer("max_skip_count"));
  const Value tokens = raise_rank(find_keys(x, pool), 2);
  Value counts =
      host_call(call.module(), "count_ngrams", {tokens}, {{.shape = {tokens.dim(0), columns}}}, attributes)[0];

  enum class Mode : uint8_t { kCounts, kWeights, kBoth };
  const auto mode = call.choice<Mode>("mode", {{"TF", Mode::kCounts}, {"IDF", Mode::kWeights}, {"TFIDF", Mode::kBoth}});
  if (mode == Mode::kWeights) counts = minimum(counts, scalar_like(counts, 1.0));
  if (const Tensor weights = first_list(call, {"weights"}); weights && mode != Mode::kCounts) {
    const Value ones = full(call.module(), DType::kF32, {columns}, 1);
    const Value indexes = constant(call.module(), Tensor::of(call.integers("ngram_indexes")));
    counts = counts * scatter_along(ones, indexes, cast(constant(call.module(), weights), DType::kF32), 0);
  }
  return x.rank() < 2 ? flatten(counts) : counts;
}

// clang-format off
const OperatorTable kOperators(kStandardDomain, {
    {"TfIdfVectorizer",
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s pool_strings weights",
     count_ngrams},
});
// clang-format on

}  // namespace
}  // namespace camshaft::onnx
