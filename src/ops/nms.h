#pragma once

#include "ir/graph.h"

namespace camshaft::ops {

/// Greedy non-maximum suppression within each class. Of equal scores, the lower class and then box comes first.
struct Nms {
  Value boxes;            ///< [B, n, 4], or [B, n, C, 4] with boxes for each class.
  Value scores;           ///< [B, C, n]
  Value max_per_class;    ///< One integer.
  Value iou_threshold;    ///< One float. A box goes if it overlaps a better one by more. Absent means 0.
  Value score_threshold;  ///< One float, which a score must exceed. Absent means no limit.
  /// A box is a centre and two sizes, rather than two opposite corners.
  bool has_centers = false;
  /// Only so many of a batch item's best scores, over all classes, are looked at. 0 means all.
  int64_t candidate_limit = 0;
  /// A batch item's rows are ordered by falling score, rather than by class and then by falling score.
  bool orders_by_score = false;
};

/// int64 [m, 3]: the batch item, class and box of each that is kept.
Value non_max_suppression(const Nms& operands);

}  // namespace camshaft::ops
