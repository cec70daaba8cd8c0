#include "media/fft.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

namespace dragonet::media {
namespace {

// A pass of radix p costs p operations an element. Above this, Bluestein's two padded transforms cost less.
constexpr int kMaxRadix = 61;

using FourFloats = float __attribute__((vector_size(16)));

// A complex number in one lane, or in four.
template <class V>
struct Complex {
  V real, imag;

  Complex operator+(Complex other) const { return {real + other.real, imag + other.imag}; }
  Complex operator-(Complex other) const { return {real - other.real, imag - other.imag}; }
  Complex operator*(float scale) const { return {real * scale, imag * scale}; }
  Complex operator*(Complex<float> factor) const {
    return {real * factor.real - imag * factor.imag, real * factor.imag + imag * factor.real};
  }
  Complex conjugate() const { return {real, -imag}; }
  Complex times_minus_i() const { return {imag, -real}; }
};
using Root = Complex<float>;

template <class V>
Complex<V> load_complex(SplitComplex from, int64_t index) {
  Complex<V> value;
  std::memcpy(&value.real, from.real + index, sizeof(V));
  std::memcpy(&value.imag, from.imag + index, sizeof(V));
  return value;
}

template <class V>
void store_complex(SplitComplex to, int64_t index, Complex<V> value) {
  std::memcpy(to.real + index, &value.real, sizeof(V));
  std::memcpy(to.imag + index, &value.imag, sizeof(V));
}

// Calls `body(V(), lane)` for every lane, with four at a time in V where it can.
void for_lanes(int64_t lanes, auto body) {
  int64_t lane = 0;
  for (; lane + 4 <= lanes; lane += 4) body(FourFloats{}, lane);
  for (; lane < lanes; ++lane) body(0.0f, lane);
}

// Returns exp(-2 pi i index / length), which is exact at the quarter turns.
Root root_of_unity(int64_t index, int64_t length) {
  const double angle = std::numbers::pi / 2 * static_cast<double>(4 * index % length) / static_cast<double>(length);
  Root root{static_cast<float>(std::cos(angle)), static_cast<float>(-std::sin(angle))};
  for (int64_t quarters = 4 * index / length; quarters > 0; --quarters) root = root.times_minus_i();
  return root;
}

Result<Buffer> tabulate_roots(int64_t count, const MemoryBudget& memory, auto root_at) {
  DGN_LET(Buffer table, memory.allocate(count * static_cast<int64_t>(sizeof(Root))));
  for (int64_t i = 0; i < count; ++i) table.as<Root>()[i] = root_at(i);
  return table;
}

// Divides `length` by its factors up to `largest`, and returns them.
std::vector<int> take_radices(int64_t& length, int largest) {
  std::vector<int> radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int radix = 2; radix <= largest; ++radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return radices;
}

// Returns the least length of the form 2^a 3^b 5^c that is at least `least`.
int64_t next_smooth_length(int64_t least) {
  int64_t best = INT64_MAX;
  for (int64_t fives = 1; fives < 2 * least; fives *= 5) {
    for (int64_t odd = fives; odd < 2 * least; odd *= 3) {
      int64_t length = odd;
      while (length < least) length *= 2;
      best = std::min(best, length);
    }
  }
  return best;
}

// Transforms `radix` numbers. `units` holds the radix's roots of unity. Radix is 0 for an odd one that has no code of
// its own.
template <int Radix, class V>
[[gnu::always_inline]] inline void butterfly(const Complex<V>* x, Complex<V>* y, int radix, const Root* units) {
  if constexpr (Radix == 2) {
    y[0] = x[0] + x[1];
    y[1] = x[0] - x[1];
  } else if constexpr (Radix == 4) {
    const Complex<V> even_sum = x[0] + x[2], even_difference = x[0] - x[2];
    const Complex<V> odd_sum = x[1] + x[3], odd_difference = (x[1] - x[3]).times_minus_i();
    y[0] = even_sum + odd_sum;
    y[1] = even_difference + odd_difference;
    y[2] = even_sum - odd_sum;
    y[3] = even_difference - odd_difference;
  } else {
    // Bins j and radix - j share their cosine terms, and have opposite sine terms.
    y[0] = x[0];
#pragma GCC unroll 2
    for (int j = 1; j <= radix / 2; ++j) {
      y[0] = y[0] + (x[j] + x[radix - j]);
      Complex<V> cosines = x[0] + (x[1] + x[radix - 1]) * units[j].real;
      Complex<V> sines = (x[1] - x[radix - 1]) * units[j].imag;
      for (int k = 2, turn = j; k <= radix / 2; ++k) {
        turn += turn + j < radix ? j : j - radix;
        cosines = cosines + (x[k] + x[radix - k]) * units[turn].real;
        sines = sines + (x[k] - x[radix - k]) * units[turn].imag;
      }
      y[j] = cosines - sines.times_minus_i();
      y[radix - j] = cosines + sines.times_minus_i();
    }
  }
}

// One pass of Stockham's algorithm, which needs no reordering afterwards. It splits each of `width` interleaved
// transforms of length `radix * groups` into `radix` transforms of length `groups`.
struct FftPass {
  SplitComplex from, to;
  int radix;
  int64_t groups, width;
  const Root* roots;  // Every `root_step`th is a root of unity of order `radix * groups`.
  int64_t root_step;
};

template <int Radix>
void run_pass(const FftPass pass) {
  constexpr int kRoom = Radix != 0 ? Radix : kMaxRadix;
  const int radix = Radix != 0 ? Radix : pass.radix;
  Root units[kRoom], twiddles[kRoom];
  for (int j = 0; j < radix; ++j) units[j] = pass.roots[j * pass.groups * pass.root_step];
  for (int64_t group = 0; group < pass.groups; ++group) {
#pragma GCC unroll 4
    for (int j = 1; j < radix; ++j) twiddles[j] = pass.roots[j * group * pass.root_step];
    for_lanes(pass.width, [&]<class V>(V, int64_t lane) __attribute__((always_inline)) {
      Complex<V> x[kRoom], y[kRoom];
#pragma GCC unroll 5
      for (int k = 0; k < radix; ++k) x[k] = load_complex<V>(pass.from, (group + k * pass.groups) * pass.width + lane);
      butterfly<Radix>(x, y, radix, units);
      const int64_t first = group * radix * pass.width + lane;
      store_complex(pass.to, first, y[0]);
#pragma GCC unroll 4
      for (int j = 1; j < radix; ++j) store_complex(pass.to, first + j * pass.width, y[j] * twiddles[j]);
    });
  }
}

// Multiplies row i of `from`, which is `lanes` wide, by `factors[i]`.
void multiply_rows(SplitComplex from, const Root* factors, int64_t rows, int64_t lanes, SplitComplex to) {
  for (int64_t row = 0; row < rows; ++row) {
    for_lanes(lanes, [=, factor = factors[row]]<class V>(V, int64_t lane) {
      store_complex(to, row * lanes + lane, load_complex<V>(from, row * lanes + lane) * factor);
    });
  }
}

Status expect_fft_length(int64_t length) {
  DGN_REQUIRE(length >= 1 && length <= kMaxFftLength, "a Fourier transform's length must be from 1 to ", kMaxFftLength,
              ", not ", length);
  return {};
}

}  // namespace

Result<Fft> Fft::make(int64_t length, const MemoryBudget& memory) {
  DGN_TRY(expect_fft_length(length));
  Fft plan;
  plan.length_ = plan.size_ = length;
  int64_t rest = length;
  plan.radices_ = take_radices(rest, kMaxRadix);
  if (rest != 1) {
    rest = plan.size_ = next_smooth_length(2 * length - 1);
    plan.radices_ = take_radices(rest, 5);
  }
  DGN_LET(plan.roots_, tabulate_roots(plan.size_, memory, [&](int64_t i) { return root_of_unity(i, plan.size_); }));
  if (plan.size_ != length) DGN_TRY(plan.prepare_bluestein(memory));
  return plan;
}

// As jk = (j^2 + k^2 - (k - j)^2) / 2, a transform is a convolution with the chirp's conjugate, between two products
// with the chirp exp(-pi i j^2 / length).
Status Fft::prepare_bluestein(const MemoryBudget& memory) {
  const auto chirp_at = [&](int64_t j) { return root_of_unity(j * j % (2 * length_), 2 * length_); };
  DGN_LET(chirp_, tabulate_roots(length_, memory, chirp_at));
  DGN_LET(const Buffer work, memory.allocate(4 * size_ * static_cast<int64_t>(sizeof(float))));
  auto* floats = work.as<float>();
  std::fill_n(floats, 2 * size_, 0.0f);
  const SplitComplex filter{floats, floats + size_};
  for (int64_t j = 0; j < length_; ++j) {
    for (const int64_t at : {j, (size_ - j) % size_}) store_complex(filter, at, chirp_.as<Root>()[j].conjugate());
  }
  run_passes(filter, 1, floats + 2 * size_);
  const auto size = static_cast<float>(size_);
  const auto filter_at = [&](int64_t k) { return Root{filter.real[k] / size, filter.imag[k] / size}; };
  DGN_LET(filter_, tabulate_roots(size_, memory, filter_at));
  return {};
}

void Fft::run_passes(SplitComplex data, int64_t lanes, float* scratch) const {
  FftPass pass{data, {scratch, scratch + size_ * lanes}, 0, size_, lanes, roots_.as<Root>(), 1};
  for (const int radix : radices_) {
    pass.radix = radix;
    pass.groups /= radix;
    constexpr void (*kPasses[])(FftPass) = {run_pass<2>, run_pass<3>, run_pass<4>, run_pass<5>, run_pass<0>};
    kPasses[std::min(radix, 6) - 2](pass);
    std::swap(pass.from, pass.to);
    pass.width *= radix;
    pass.root_step *= radix;
  }
  if (pass.from.real == data.real) return;
  std::copy_n(pass.from.real, size_ * lanes, data.real);
  std::copy_n(pass.from.imag, size_ * lanes, data.imag);
}

void Fft::forward(SplitComplex data, int64_t lanes, float* scratch) const {
  if (size_ == length_) return run_passes(data, lanes, scratch);
  const SplitComplex padded{scratch, scratch + size_ * lanes};
  float* rest = scratch + 2 * size_ * lanes;
  multiply_rows(data, chirp_.as<Root>(), length_, lanes, padded);
  for (float* part : {padded.real, padded.imag}) std::fill(part + length_ * lanes, part + size_ * lanes, 0.0f);
  run_passes(padded, lanes, rest);
  multiply_rows(padded, filter_.as<Root>(), size_, lanes, padded);
  run_passes({padded.imag, padded.real}, lanes, rest);
  multiply_rows(padded, chirp_.as<Root>(), length_, lanes, data);
}

Result<RealFft> RealFft::make(int64_t length, const MemoryBudget& memory) {
  DGN_TRY(expect_fft_length(length));
  RealFft plan;
  plan.length_ = length;
  const bool is_even = length % 2 == 0;
  DGN_LET(plan.complex_, Fft::make(is_even ? length / 2 : length, memory));
  if (is_even) {
    DGN_LET(plan.roots_, tabulate_roots(length / 2, memory, [&](int64_t k) { return root_of_unity(k, length); }));
  }
  return plan;
}

void RealFft::forward(const float* samples, SplitComplex spectrum, int64_t lanes, float* scratch) const {
  const int64_t size = complex_.length();
  const SplitComplex packed{scratch, scratch + size * lanes};
  float* rest = scratch + 2 * size * lanes;
  if (size == length_) {
    std::copy_n(samples, size * lanes, packed.real);
    std::fill_n(packed.imag, size * lanes, 0.0f);
    complex_.forward(packed, lanes, rest);
    std::copy_n(packed.real, bins() * lanes, spectrum.real);
    std::copy_n(packed.imag, bins() * lanes, spectrum.imag);
    std::fill_n(spectrum.imag, lanes, 0.0f);
    return;
  }
  for (int64_t j = 0; j < size; ++j) {
    for_lanes(lanes, [=]<class V>(V, int64_t lane) {
      std::memcpy(packed.real + j * lanes + lane, samples + 2 * j * lanes + lane, sizeof(V));
      std::memcpy(packed.imag + j * lanes + lane, samples + (2 * j + 1) * lanes + lane, sizeof(V));
    });
  }
  complex_.forward(packed, lanes, rest);
  for (int64_t lane = 0; lane < lanes; ++lane) {
    store_complex<float>(spectrum, lane, {packed.real[lane] + packed.imag[lane], 0});
    store_complex<float>(spectrum, size * lanes + lane, {packed.real[lane] - packed.imag[lane], 0});
  }
  // Bins k and size - k of the packed transform give bin k of the even samples' and of the odd samples' spectra.
  for (int64_t k = 1; 2 * k <= size; ++k) {
    for_lanes(lanes, [=, root = roots_.as<Root>()[k]]<class V>(V, int64_t lane) {
      const int64_t low = k * lanes + lane, high = (size - k) * lanes + lane;
      const Complex<V> a = load_complex<V>(packed, low), b = load_complex<V>(packed, high).conjugate();
      const Complex<V> even = (a + b) * 0.5f, odd = (a - b).times_minus_i() * (root * 0.5f);
      store_complex(spectrum, high, (even - odd).conjugate());
      store_complex(spectrum, low, even + odd);
    });
  }
}

void RealFft::inverse(SplitComplex spectrum, float* samples, int64_t lanes, float* scratch) const {
  const int64_t size = complex_.length();
  const SplitComplex packed{scratch, scratch + size * lanes};
  const bool is_odd = size == length_;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    const float first = spectrum.real[lane], last = is_odd ? 0 : spectrum.real[size * lanes + lane];
    store_complex<float>(packed, lane, {first + last, is_odd ? 0 : first - last});
  }
  for (int64_t k = 1; 2 * k <= size; ++k) {
    for_lanes(lanes, [&]<class V>(V, int64_t lane) {
      const int64_t low = k * lanes + lane, high = (size - k) * lanes + lane;
      Complex<V> even = load_complex<V>(spectrum, low), odd{};
      if (!is_odd) {
        const Complex<V> mirrored = load_complex<V>(spectrum, high).conjugate();
        odd = ((mirrored - even) * roots_.as<Root>()[k].conjugate()).times_minus_i();
        even = even + mirrored;
      }
      store_complex(packed, high, (even - odd).conjugate());
      store_complex(packed, low, even + odd);
    });
  }
  complex_.inverse(packed, lanes, scratch + 2 * size * lanes);
  if (is_odd) {
    std::copy_n(packed.real, size * lanes, samples);
    return;
  }
  for (int64_t j = 0; j < size; ++j) {
    for_lanes(lanes, [=]<class V>(V, int64_t lane) {
      std::memcpy(samples + 2 * j * lanes + lane, packed.real + j * lanes + lane, sizeof(V));
      std::memcpy(samples + (2 * j + 1) * lanes + lane, packed.imag + j * lanes + lane, sizeof(V));
    });
  }
}

}  // namespace dragonet::media
