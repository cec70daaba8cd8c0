#include "media/fft.h"

#include <algorithm>
#include <cmath>
#include <concepts>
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
  Complex operator*(std::floating_point auto scale) const { return {real * scale, imag * scale}; }
  template <class T>
  Complex operator*(Complex<T> factor) const {
    return {real * factor.real - imag * factor.imag, real * factor.imag + imag * factor.real};
  }
  Complex conjugate() const { return {real, -imag}; }
  Complex times_minus_i() const { return {imag, -real}; }
};

template <class V, class T>
Complex<V> load_complex(Split<T> from, int64_t index) {
  Complex<V> value;
  std::memcpy(&value.real, from.real + index, sizeof(V));
  std::memcpy(&value.imag, from.imag + index, sizeof(V));
  return value;
}

template <class V, class T>
void store_complex(Split<T> to, int64_t index, Complex<V> value) {
  std::memcpy(to.real + index, &value.real, sizeof(V));
  std::memcpy(to.imag + index, &value.imag, sizeof(V));
}

// Calls `body(V(), lane)` over all lanes. V is a vector of four lanes where possible, and a scalar for the rest.
template <class T>
void for_lanes(int64_t lanes, auto body) {
  int64_t lane = 0;
  if constexpr (std::is_same_v<T, float>) {
    for (; lane + 4 <= lanes; lane += 4) body(FourFloats{}, lane);
  }
  for (; lane < lanes; ++lane) body(T{}, lane);
}

// Returns exp(-2 pi i index / length), which is exact at the quarter turns.
template <class T>
Complex<T> root_of_unity(int64_t index, int64_t length) {
  const double angle = std::numbers::pi / 2 * static_cast<double>(4 * index % length) / static_cast<double>(length);
  Complex<T> root{static_cast<T>(std::cos(angle)), static_cast<T>(-std::sin(angle))};
  for (int64_t quarters = 4 * index / length; quarters > 0; --quarters) root = root.times_minus_i();
  return root;
}

template <class T>
Result<Buffer> tabulate_roots(int64_t count, const MemoryBudget& memory, auto root_at) {
  DGN_LET(Buffer table, memory.allocate(count * static_cast<int64_t>(sizeof(Complex<T>))));
  for (int64_t i = 0; i < count; ++i) table.as<Complex<T>>()[i] = root_at(i);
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

// Transforms `radix` numbers. `units` holds the radix's roots of unity. kRadix is 0 for an odd radix that has no
// specialization.
template <int kRadix, class V, class T>
[[gnu::always_inline]] inline void butterfly(const Complex<V>* x, Complex<V>* y, int radix, const Complex<T>* units) {
  if constexpr (kRadix == 2) {
    y[0] = x[0] + x[1];
    y[1] = x[0] - x[1];
  } else if constexpr (kRadix == 4) {
    const Complex<V> even_sum = x[0] + x[2], even_difference = x[0] - x[2];
    const Complex<V> odd_sum = x[1] + x[3], odd_difference = (x[1] - x[3]).times_minus_i();
    y[0] = even_sum + odd_sum;
    y[1] = even_difference + odd_difference;
    y[2] = even_sum - odd_sum;
    y[3] = even_difference - odd_difference;
  } else {
    // Bins j and radix - j share their cosine terms, and have opposite sine terms.
    y[0] = x[0];
    const int pairs = radix / 2;
#pragma GCC unroll 2
    for (int j = 1; j <= pairs; ++j) {
      y[0] = y[0] + (x[j] + x[radix - j]);
      Complex<V> cosines = x[0] + (x[1] + x[radix - 1]) * units[j].real;
      Complex<V> sines = (x[1] - x[radix - 1]) * units[j].imag;
      for (int k = 2, turn = j; k <= pairs; ++k) {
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
template <class T>
struct FftPass {
  Split<T> from, to;
  int radix;
  int64_t groups, width;
  const Complex<T>* roots;  // Every `root_step`th is a root of unity of order `radix * groups`.
  int64_t root_step;
};

template <int kRadix, class T>
void run_pass(const FftPass<T> pass) {
  constexpr int kRoom = kRadix != 0 ? kRadix : kMaxRadix;
  const int radix = kRadix != 0 ? kRadix : pass.radix;
  Complex<T> units[kRoom], twiddles[kRoom];
  for (int j = 0; j < radix; ++j) units[j] = pass.roots[j * pass.groups * pass.root_step];
  for (int64_t group = 0; group < pass.groups; ++group) {
#pragma GCC unroll 4
    for (int j = 1; j < radix; ++j) twiddles[j] = pass.roots[j * group * pass.root_step];
    for_lanes<T>(pass.width, [&]<class V>(V, int64_t lane) __attribute__((always_inline)) {
      Complex<V> x[kRoom], y[kRoom];
#pragma GCC unroll 5
      for (int k = 0; k < radix; ++k) x[k] = load_complex<V>(pass.from, (group + k * pass.groups) * pass.width + lane);
      butterfly<kRadix>(x, y, radix, units);
      const int64_t first = group * radix * pass.width + lane;
      store_complex(pass.to, first, y[0]);
#pragma GCC unroll 4
      for (int j = 1; j < radix; ++j) store_complex(pass.to, first + j * pass.width, y[j] * twiddles[j]);
    });
  }
}

// Multiplies row i of `from`, which is `lanes` wide, by `factors[i]`.
template <class T>
void multiply_rows(Split<T> from, const Complex<T>* factors, int64_t rows, int64_t lanes, Split<T> to) {
  for (int64_t row = 0; row < rows; ++row) {
    for_lanes<T>(lanes, [=, factor = factors[row]]<class V>(V, int64_t lane) {
      store_complex(to, row * lanes + lane, load_complex<V>(from, row * lanes + lane) * factor);
    });
  }
}

}  // namespace

Status expect_fft_length(int64_t length) {
  DGN_REQUIRE(length >= 1 && length <= kMaxFftLength, "a Fourier transform's length must be from 1 to ", kMaxFftLength,
              ", not ", length);
  return {};
}

template <class T>
Result<BasicFft<T>> BasicFft<T>::make(int64_t length, const MemoryBudget& memory) {
  DGN_TRY(expect_fft_length(length));
  BasicFft<T> plan;
  plan.length_ = plan.size_ = length;
  int64_t rest = length;
  plan.radices_ = take_radices(rest, kMaxRadix);
  if (rest != 1) {
    rest = plan.size_ = next_smooth_length(2 * length - 1);
    plan.radices_ = take_radices(rest, 5);
  }
  DGN_LET(plan.roots_,
          tabulate_roots<T>(plan.size_, memory, [&](int64_t i) { return root_of_unity<T>(i, plan.size_); }));
  if (plan.size_ != length) DGN_TRY(plan.prepare_bluestein(memory));
  return plan;
}

// As jk = (j^2 + k^2 - (k - j)^2) / 2, a transform is a convolution with the chirp's conjugate, between two products
// with the chirp exp(-pi i j^2 / length).
template <class T>
Status BasicFft<T>::prepare_bluestein(const MemoryBudget& memory) {
  const auto chirp_at = [&](int64_t j) { return root_of_unity<T>(j * j % (2 * length_), 2 * length_); };
  DGN_LET(chirp_, tabulate_roots<T>(length_, memory, chirp_at));
  DGN_LET(const Buffer work, memory.allocate(4 * size_ * static_cast<int64_t>(sizeof(T))));
  auto* floats = work.template as<T>();
  std::fill_n(floats, 2 * size_, T{});
  const Split<T> filter{floats, floats + size_};
  for (int64_t j = 0; j < length_; ++j) {
    for (const int64_t at : {j, (size_ - j) % size_}) store_complex(filter, at, chirp_.as<Complex<T>>()[j].conjugate());
  }
  run_passes(filter, 1, floats + 2 * size_);
  const auto size = static_cast<T>(size_);
  const auto filter_at = [&](int64_t k) { return Complex<T>{filter.real[k] / size, filter.imag[k] / size}; };
  DGN_LET(filter_, tabulate_roots<T>(size_, memory, filter_at));
  return {};
}

template <class T>
void BasicFft<T>::run_passes(Split<T> data, int64_t lanes, T* scratch) const {
  FftPass<T> pass{data, {scratch, scratch + size_ * lanes}, 0, size_, lanes, roots_.as<Complex<T>>(), 1};
  for (const int radix : radices_) {
    pass.radix = radix;
    pass.groups /= radix;
    constexpr void (*kPasses[])(FftPass<T>) = {run_pass<2, T>, run_pass<3, T>, run_pass<4, T>, run_pass<5, T>,
                                               run_pass<0, T>};
    kPasses[std::min(radix, 6) - 2](pass);
    std::swap(pass.from, pass.to);
    pass.width *= radix;
    pass.root_step *= radix;
  }
  if (pass.from.real == data.real) return;
  std::copy_n(pass.from.real, size_ * lanes, data.real);
  std::copy_n(pass.from.imag, size_ * lanes, data.imag);
}

template <class T>
void BasicFft<T>::forward(Split<T> data, int64_t lanes, T* scratch) const {
  if (size_ == length_) return run_passes(data, lanes, scratch);
  const Split<T> padded{scratch, scratch + size_ * lanes};
  T* rest = scratch + 2 * size_ * lanes;
  multiply_rows<T>(data, chirp_.as<Complex<T>>(), length_, lanes, padded);
  for (T* part : {padded.real, padded.imag}) std::fill(part + length_ * lanes, part + size_ * lanes, T{});
  run_passes(padded, lanes, rest);
  multiply_rows<T>(padded, filter_.as<Complex<T>>(), size_, lanes, padded);
  run_passes({padded.imag, padded.real}, lanes, rest);
  multiply_rows<T>(padded, chirp_.as<Complex<T>>(), length_, lanes, data);
}

template <class T>
Result<BasicRealFft<T>> BasicRealFft<T>::make(int64_t length, const MemoryBudget& memory) {
  DGN_TRY(expect_fft_length(length));
  BasicRealFft<T> plan;
  plan.length_ = length;
  const bool is_even = length % 2 == 0;
  DGN_LET(plan.complex_, BasicFft<T>::make(is_even ? length / 2 : length, memory));
  if (is_even) {
    DGN_LET(plan.roots_, tabulate_roots<T>(length / 2, memory, [&](int64_t k) { return root_of_unity<T>(k, length); }));
  }
  return plan;
}

template <class T>
void BasicRealFft<T>::forward(const T* samples, Split<T> spectrum, int64_t lanes, T* scratch) const {
  const int64_t size = complex_.length();
  const Split<T> packed{scratch, scratch + size * lanes};
  T* rest = scratch + 2 * size * lanes;
  if (size == length_) {
    std::copy_n(samples, size * lanes, packed.real);
    std::fill_n(packed.imag, size * lanes, T{});
    complex_.forward(packed, lanes, rest);
    std::copy_n(packed.real, bins() * lanes, spectrum.real);
    std::copy_n(packed.imag, bins() * lanes, spectrum.imag);
    std::fill_n(spectrum.imag, lanes, T{});
    return;
  }
  for (int64_t j = 0; j < size; ++j) {
    for_lanes<T>(lanes, [=]<class V>(V, int64_t lane) {
      std::memcpy(packed.real + j * lanes + lane, samples + 2 * j * lanes + lane, sizeof(V));
      std::memcpy(packed.imag + j * lanes + lane, samples + (2 * j + 1) * lanes + lane, sizeof(V));
    });
  }
  complex_.forward(packed, lanes, rest);
  for (int64_t lane = 0; lane < lanes; ++lane) {
    store_complex<T>(spectrum, lane, {packed.real[lane] + packed.imag[lane], 0});
    store_complex<T>(spectrum, size * lanes + lane, {packed.real[lane] - packed.imag[lane], 0});
  }
  // Bins k and size - k of the packed transform give bin k of the even samples' and of the odd samples' spectra.
  for (int64_t k = 1; 2 * k <= size; ++k) {
    for_lanes<T>(lanes, [&]<class V>(V, int64_t lane) {
      const int64_t low = k * lanes + lane, high = (size - k) * lanes + lane;
      const Complex<V> a = load_complex<V>(packed, low), b = load_complex<V>(packed, high).conjugate();
      const Complex<V> even = (a + b) * T{0.5}, odd = (a - b).times_minus_i() * (roots_.as<Complex<T>>()[k] * T{0.5});
      store_complex(spectrum, high, (even - odd).conjugate());
      store_complex(spectrum, low, even + odd);
    });
  }
}

template <class T>
void BasicRealFft<T>::inverse(Split<T> spectrum, T* samples, int64_t lanes, T* scratch) const {
  const int64_t size = complex_.length();
  const Split<T> packed{scratch, scratch + size * lanes};
  const bool is_odd = size == length_;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    const T first = spectrum.real[lane], last = is_odd ? 0 : spectrum.real[size * lanes + lane];
    store_complex<T>(packed, lane, {first + last, is_odd ? 0 : first - last});
  }
  for (int64_t k = 1; 2 * k <= size; ++k) {
    for_lanes<T>(lanes, [&]<class V>(V, int64_t lane) {
      const int64_t low = k * lanes + lane, high = (size - k) * lanes + lane;
      Complex<V> even = load_complex<V>(spectrum, low), odd{};
      if (!is_odd) {
        const Complex<V> mirrored = load_complex<V>(spectrum, high).conjugate();
        odd = ((mirrored - even) * roots_.as<Complex<T>>()[k].conjugate()).times_minus_i();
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
    for_lanes<T>(lanes, [=]<class V>(V, int64_t lane) {
      std::memcpy(samples + 2 * j * lanes + lane, packed.real + j * lanes + lane, sizeof(V));
      std::memcpy(samples + (2 * j + 1) * lanes + lane, packed.imag + j * lanes + lane, sizeof(V));
    });
  }
}

template class BasicFft<float>;
template class BasicFft<double>;
template class BasicRealFft<float>;
template class BasicRealFft<double>;

}  // namespace dragonet::media
