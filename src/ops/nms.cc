#include "ops/nms.h"

#include <algorithm>
#include <cmath>

#include "ir/host_operation.h"
#include "ops/emit.h"
#include "ops/math.h"
#include "ops/movement.h"

namespace camshaft::ops {
namespace {

struct Box {
  float low[2];
  float high[2];

  static Box read(const float* values, bool has_centers) {
    Box box;
    for (int axis = 0; axis < 2; ++axis) {
      const float first = values[axis];
      const float second = values[axis + 2];
      box.low[axis] = has_centers ? first - second / 2 : std::min(first, second);
      box.high[axis] = has_centers ? first + second / 2 : std::max(first, second);
    }
    return box;
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  float intersection_over_union(const Box& other) const {
    float shared = 1;
    for (int axis = 0; axis < 2; ++axis) {
      shared *= std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.0f);
    }
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }
};

struct Candidate {
  float score;
  int64_t category;
  int64_t box;
};

/// Best first.
std::vector<Candidate> rank_candidates(const HostCall& call, int64_t item) {
  const Sizes& shape = call.tensor(1).shape();
  const float* score = call.tensor(1).values<float>().data() + item * shape[1] * shape[2];
  const float threshold = call.tensor(4).values<float>()[0];
  std::vector<Candidate> candidates;
  for (int64_t category = 0; category < shape[1]; ++category) {
    for (int64_t box = 0; box < shape[2]; ++box, ++score) {
      if (*score > threshold) candidates.push_back({*score, category, box});
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::score);
  const int64_t limit = call.attributes().integer("candidate_limit");
  if (limit > 0 && std::ssize(candidates) > limit) candidates.resize(limit);
  return candidates;
}

std::vector<Candidate> suppress(const HostCall& call, int64_t item) {
  const Tensor& boxes = call.tensor(0);
  const int64_t box_classes = boxes.shape()[2];
  const float* item_boxes = boxes.values<float>().data() + item * boxes.shape()[1] * box_classes * 4;
  const int64_t max_per_class = call.tensor(2).values<int64_t>()[0];
  const float threshold = call.tensor(3).values<float>()[0];
  const bool has_centers = call.attributes().flag("has_centers");

  std::vector<std::vector<Box>> kept_by_class(call.tensor(1).shape()[1]);
  std::vector<Candidate> kept;
  for (const Candidate& candidate : rank_candidates(call, item)) {
    std::vector<Box>& rivals = kept_by_class[candidate.category];
    if (std::ssize(rivals) >= max_per_class) continue;
    const Box box =
        Box::read(item_boxes + (candidate.box * box_classes + candidate.category % box_classes) * 4, has_centers);
    if (std::ranges::any_of(rivals, [&](const Box& rival) { return box.intersection_over_union(rival) > threshold; })) {
      continue;
    }
    rivals.push_back(box);
    kept.push_back(candidate);
  }
  return kept;
}

std::vector<Datum> run_nms(const HostCall& call) {
  std::vector<int64_t> rows;
  for (int64_t item = 0; item < call.tensor(1).shape()[0]; ++item) {
    std::vector<Candidate> kept = suppress(call, item);
    if (!call.attributes().flag("orders_by_score")) std::ranges::stable_sort(kept, {}, &Candidate::category);
    for (const Candidate& candidate : kept) rows.insert(rows.end(), {item, candidate.category, candidate.box});
  }
  return {Tensor::of<int64_t>({std::ssize(rows) / 3, 3}, rows)};
}

const HostOperationRegistration kNms("nms", {.run = run_nms});

Value scalar_or(Module& module, Value given, DType dtype, double fallback) {
  return given ? cast(reshape(given, {}), dtype) : scalar(module, dtype, fallback);
}

}  // namespace

Value non_max_suppression(const Nms& operands) {
  const Value scores = cast(operands.scores, DType::kF32);
  Module& module = scores.module();
  if (scores.rank() != 3) reject("rank of the scores: expected 3, got {}", scores.rank());
  Value boxes = cast(operands.boxes, DType::kF32);
  if (boxes.rank() != 3 && boxes.rank() != 4) reject("rank of the boxes: expected 3 or 4, got {}", boxes.rank());
  if (boxes.rank() == 3) boxes = unsqueeze(boxes, {2});
  require(module, boxes.dim(2), Relation::kEqualOrOne, scores.dim(1), "classes of the boxes");
  boxes = require_shape(boxes, {scores.dim(0), scores.dim(2), boxes.dim(2), 4}, "boxes");

  const Value max_per_class = scalar_or(module, operands.max_per_class, DType::kI64, 0);
  Dim per_class = scores.dim(2);
  if (const std::optional<Shape> limit = known_dims(max_per_class)) per_class = clamp((*limit)[0], 0, per_class);
  const Dim most = scores.dim(0) * scores.dim(1) * per_class;
  const Dim count =
      module.new_symbol("", 0, std::min(most.upper(), Module::kMaxSize), std::min<int64_t>(most.hint(), 128));
  return host_call(module, "nms",
                   {boxes, scores, max_per_class, scalar_or(module, operands.iou_threshold, DType::kF32, 0),
                    scalar_or(module, operands.score_threshold, DType::kF32, -INFINITY)},
                   {Type{.dtype = DType::kI64, .shape = {count, 3}}},
                   {{"has_centers", int64_t{operands.has_centers}},
                    {"candidate_limit", operands.candidate_limit},
                    {"orders_by_score", int64_t{operands.orders_by_score}}})[0];
}

}  // namespace camshaft::ops
