#include "weights.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace seqserve {
namespace {

constexpr Index kChunk = Index{256} << 20;  // only the pages that are written take memory

std::shared_ptr<std::byte> map(Index bytes) {
  const auto size = static_cast<size_t>(bytes);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
#if defined(MADV_HUGEPAGE)
  madvise(start, size, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(start), [size](std::byte* data) { munmap(data, size); }};
}

}  // namespace

std::shared_ptr<std::byte> allocate_weights(Index bytes) {
  static std::weak_ptr<std::byte> current;
  static Index used, size;
  auto chunk = current.lock();
  if (!chunk || used + bytes > size) {
    current = chunk = map(std::max(bytes, kChunk));
    size = std::max(bytes, kChunk);
    used = 0;
  }
  std::byte* start = chunk.get() + used;
  used += (bytes + 63) / 64 * 64;
  return {chunk, start};
}

std::vector<float> balance_of(const float* weight, Index outputs, Index inputs) {
  std::vector<float> found(inputs);
  for (Index row = 0; row < outputs; ++row) {
    for (Index k = 0; k < inputs; ++k) {
      found[k] += weight[row * inputs + k] * weight[row * inputs + k];
    }
  }
  const float most = std::ranges::max(found);
  for (float& one : found) {
    one = most > 0 ? std::max(std::sqrt(std::sqrt(one / most)), 0.01f) : 1;
  }
  return found;
}

float longest_row(const float* weight, Index outputs, std::span<const float> balance) {
  std::vector<float> squares(balance.size());
  float most = 0;
  for (Index row = 0; row < outputs; ++row) {
    for (size_t k = 0; k < balance.size(); ++k) {
      const float value = weight[row * std::ssize(balance) + k] / balance[k];
      squares[k] = value * value;
    }
    most = std::max(most, std::reduce(squares.begin(), squares.end()));
  }
  return std::sqrt(most);
}

Format narrowest(const float* values, Index count) {
  uint32_t low_bits = 0, misfits = 0;
  for (Index first = 0; first < count && !(low_bits && misfits); first += 4096) {
    for (Index i = first; i < std::min(count, first + 4096); ++i) {
      const auto bits = std::bit_cast<uint32_t>(values[i]);
      low_bits |= bits & 0xffff;
      // A float16 has 11 significant bits, and is a multiple of 2^-24: adding 0.5 rounds to that.
      const float size = std::abs(values[i]);
      misfits |=
          (bits & 0x1fff) | !(size <= 65504) | ((size < 0.5f) & (size + 0.5f - 0.5f != size));
    }
  }
  return !low_bits ? Format::bfloat16 : !misfits ? Format::float16 : Format::float32;
}

}  // namespace seqserve
