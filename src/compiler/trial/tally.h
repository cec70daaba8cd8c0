// Measures the noise in a method's results, in fp16 or quantized, against its exact results over any number of calls.
#pragma once

#include "compiler/trial/output_parts.h"
#include "compiler/trial/runner.h"

namespace dragonet {

// Accumulates signal and noise for each result. A result is rated by its worst group of elements, so that large numbers
// cannot hide the errors in small ones.
// - The groups are the result's parts (see output_parts.h), and within a part, bands of columns whose standard
//   deviations are within about an order of magnitude.
// - A constant offset does not count as signal.
// - For whole numbers, noise over signal is the square of the fraction that differ.
class Tally {
 public:
  // The results are the graph's judged_results(), in the order in which a Tracer returns them.
  explicit Tally(const Graph& graph);

  // Adds one call. Either list may be shorter than judged_results().
  void add(const Tensors& exact, const Tensors& rounded);

  // These return noise over signal: for one result, for the worst result, and summed over all results.
  double ratio(size_t result) const;
  double worst() const;
  double total() const;
  // Returns whether a single quantization range would leave some part of a result few levels, or change its whole
  // numbers.
  bool has_mixed_scales(size_t result) const;

 private:
  struct Sums {
    double count = 0, sum = 0, squares = 0, zeros = 0, noise = 0, differing = 0;

    void add(double exact, double rounded);
    void add(const Sums& other);
    double mean() const { return sum / count; }
    double about_mean() const { return std::max(squares - sum * mean(), 0.0); }
  };
  // Elements that are judged together.
  struct Group {
    double count, signal, noise;
  };
  // One part's sums: as a whole, and by position along each axis that may hold columns.
  struct PartSums {
    Sums all, beside_fills;
    std::array<std::vector<Sums>, 2> columns;
    bool is_image = false;
  };

  static bool varies(const Sums& sums);
  static Group without_offset(const Sums& sums);
  static std::vector<Group> bands_of(std::span<const Sums> columns, bool only_at_gaps);
  std::vector<Group> groups_of(size_t result, size_t part) const;
  void add_result(size_t result, const TensorView& exact, const TensorView& rounded);

  std::vector<OutputParts> parts_;
  std::vector<std::vector<PartSums>> sums_;  // By result and part.
};

double decibels_of(double noise_ratio);

}  // namespace dragonet
