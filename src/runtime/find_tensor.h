#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "camshaft/tensor.h"

namespace camshaft {

/// The input or output of that name, or null. As in a TensorFlow graph, "x" also stands for "x:0".
inline const TensorInfo* find_tensor(const std::vector<TensorInfo>& infos, std::string_view name) {
  auto found = std::ranges::find(infos, name, &TensorInfo::name);
  if (found == infos.end()) found = std::ranges::find(infos, std::string(name) + ":0", &TensorInfo::name);
  return found == infos.end() ? nullptr : &*found;
}

}  // namespace camshaft
