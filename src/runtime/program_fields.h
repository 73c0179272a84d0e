// The field numbers of a stored program. They are a promise: add to them, and never change or reuse one.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace camshaft::stored {

// clang-format off
namespace program { enum : uint8_t { kSymbol = 1, kSize, kOrigin, kInput, kMain, kOutputName, kProfile, kMetadata }; }
namespace size { enum : uint8_t { kOperation = 1, kNumbers, kOperands }; }
namespace origin { enum : uint8_t { kName = 1, kOpType, kInput }; }
namespace input { enum : uint8_t { kName = 1, kAxisName, kHasDefault, kDefault, kAssumed }; }
namespace graph { enum : uint8_t { kParameter = 1, kNode, kResults }; }
namespace node { enum : uint8_t { kOp = 1, kFn, kName, kInputs, kAttribute, kRegion, kType, kHasEffects, kOrigin }; }
namespace type { enum : uint8_t { kDType = 1, kShape, kKind, kIsOptional, kIsUnranked }; }
namespace attribute { enum : uint8_t { kName = 1, kInteger, kReal, kText, kIntegers, kSizes, kTensor }; }
namespace tensor { enum : uint8_t { kDType = 1, kShape, kBytes, kString, kWeight }; }
namespace profile { enum : uint8_t { kRange = 1 }; }
namespace range { enum : uint8_t { kInput = 1, kMin, kOpt, kMax }; }
namespace pair { enum : uint8_t { kKey = 1, kValue }; }
// clang-format on

/// By Atom::Kind.
inline constexpr std::array<std::string_view, 5> kAtomNames = {"symbol", "floor_div", "min", "max", "broadcast"};
/// By Datum::Kind.
inline constexpr std::array<std::string_view, 4> kKindNames = {"none", "tensor", "sequence", "map"};

}  // namespace camshaft::stored
