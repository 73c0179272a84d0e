// Max pooling of the uint8 codes of a quantized network.
#include <cstring>

#include "backend/cpu/epilogue.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/view_ref.h"
#include "backend/cpu/window_axis.h"
#include "backend/cpu/work_sharing.h"

namespace camshaft::cpu {
namespace {

using SixteenBytes [[gnu::vector_size(16)]] = uint8_t;

/// For `kCount` neighbouring T, each of one channel or of sixteen.
template <class T, int kCount>
void fold_window(const uint8_t* x, const Taps& rows, const Taps& columns, uint8_t* result) {
  T largest[kCount] = {};
  for (int64_t row = 0; row < rows.count; ++row) {
    const uint8_t* cell = x + rows.start + row * rows.step + columns.start;
    for (int64_t column = 0; column < columns.count; ++column, cell += columns.step) {
#pragma GCC unroll 4
      for (int i = 0; i < kCount; ++i) {
        T codes;
        std::memcpy(&codes, cell + i * sizeof(T), sizeof(T));
        largest[i] = codes > largest[i] ? codes : largest[i];
      }
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < kCount; ++i) {
    const T codes = largest[i];
    std::memcpy(result + i * sizeof(T), &codes, sizeof(T));
  }
}

/// Where the result goes, if the epilogue only stores it as a matrix.
MatrixRef plain_output(const Loop& loop, SizeTable& sizes) {
  const Access& store = loop.code.back().access;
  const bool is_plain = loop.code.size() == 2 && loop.sizes.size() == 2 && store.strides[1] == 1;
  return is_plain ? MatrixRef{store.buffer, sizes.add(store.offset), sizes.add(store.strides[0])} : MatrixRef();
}

class BytePoolKernel final : public Kernel {
 public:
  BytePoolKernel(const Step& step, const CompileContext& context)
      : input_(step.inputs[0], context),
        height_(step, context, 0),
        width_(step, context, 1),
        output_(plain_output(step.loop, context.sizes)),
        epilogue_(step, context) {}

  void run(const Frame& frame) const override {
    const int64_t lines = input_.size(frame, 0) * height_.output_size(frame);
    const int64_t elements = width_.output_size(frame) * input_.size(frame, 3);
    const Scratch scratch = queue_of(frame).scratch(elements * (sizeof(int32_t) + 1));
    const int64_t work = lines * elements * (height_.kernel() * width_.kernel() + 2);
    share_work(frame, elements > 0 ? lines : 0, work, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t line = begin; line < end; ++line) run_line(frame, line, scratch.of<std::byte>(thread));
    });
  }

 private:
  void run_line(const Frame& frame, int64_t line, std::byte* scratch) const {
    const int64_t width = width_.output_size(frame);
    const int64_t channels = input_.size(frame, 3);
    if (output_) {
      const int64_t stride = frame[output_.row_stride];
      auto* output = static_cast<uint8_t*>(frame.addresses[output_.buffer]) + frame[output_.offset];
      return fold_line(frame, line, output + line * width * stride, stride);
    }
    std::byte* codes = scratch + width * channels * sizeof(int32_t);
    fold_line(frame, line, reinterpret_cast<uint8_t*>(codes), channels);
    widen_({1, width * channels, {scratch}, {Block{codes, 0, 1}}, DType::kU8, DType::kI32});
    epilogue_.run(frame, {scratch, channels, line * width, width, 0, channels});
  }

  void fold_line(const Frame& frame, int64_t line, uint8_t* result, int64_t stride) const {
    const int64_t channels = input_.size(frame, 3);
    const uint8_t* image = input_.at<uint8_t>(frame, line / height_.output_size(frame));
    const Taps rows = height_.taps(frame, line % height_.output_size(frame));
    for (int64_t x = 0; x < width_.output_size(frame); ++x, result += stride) {
      const Taps columns = width_.taps(frame, x);
      int64_t c = 0;
      for (; c + 64 <= channels; c += 64) fold_window<SixteenBytes, 4>(image + c, rows, columns, result + c);
      for (; c + 16 <= channels; c += 16) fold_window<SixteenBytes, 1>(image + c, rows, columns, result + c);
      for (; c < channels; ++c) fold_window<uint8_t, 1>(image + c, rows, columns, result + c);
    }
  }

  ViewRef input_;
  WindowAxis height_;
  WindowAxis width_;
  MatrixRef output_;
  Epilogue epilogue_;
  MapFunction widen_ = find_conversion(DType::kU8, DType::kI32);
};

}  // namespace

std::unique_ptr<Kernel> make_byte_pool_kernel(const Step& step, const CompileContext& context) {
  return std::make_unique<BytePoolKernel>(step, context);
}

}  // namespace camshaft::cpu
