#include "compiler/trial/tally.h"

#include <cmath>

#include "base/strided.h"
#include "compiler/trial/accuracy.h"
#include "compiler/trial/choices.h"
#include "compiler/trial/selections.h"

namespace dragonet {
namespace {

// Fewer numbers give no reliable mean or scale.
constexpr double kLeastCount = 8;
// A longer axis mostly holds features or positions, whose scales form a continuum. On such an axis, only a gap between
// scales indicates a different unit.
constexpr size_t kMostShortAxis = 128;
constexpr size_t kMostShortChannels = 8;
constexpr int64_t kMostColumns = 1 << 15;
// Columns form one band if their standard deviations are within this factor.
constexpr double kBandWidth = 8;

// Returns the axes whose positions count as columns: the last axis, and an image's or a sequence's channel axis. An
// entry is -1 if that axis does not qualify.
std::array<int, 2> column_axes(const Shape& shape) {
  const auto if_columns = [&](int axis) {
    return axis >= 0 && shape[axis] > 1 && shape[axis] <= kMostColumns ? axis : -1;
  };
  return {if_columns(shape.size() - 1), shape.size() >= 3 ? if_columns(1) : -1};
}

}  // namespace

double decibels_of(double noise_ratio) { return -10 * std::log10(noise_ratio); }

void Tally::Sums::add(double exact, double rounded) {
  const double error = std::isfinite(rounded) ? exact - rounded : kInfinity;
  add({1, exact, exact * exact, exact == 0 ? 1.0 : 0.0, error * error, error != 0 ? 1.0 : 0.0});
}

void Tally::Sums::add(const Sums& other) {
  count += other.count;
  sum += other.sum;
  squares += other.squares;
  zeros += other.zeros;
  noise += other.noise;
  differing += other.differing;
}

Tally::Tally(const Graph& graph) : parts_(find_parts(graph, judged_results(graph))) {
  // The best few scores lie close together, but they are still measured from zero and not from their mean.
  const bool selects = !Selections(graph).empty();
  for (size_t i = 0; i < graph.outputs.size() && selects; ++i)
    parts_[i].parts[0].is_probability |= graph.is_dynamic(graph.outputs[i]);
  for (const OutputParts& own : parts_) sums_.emplace_back(own.parts.size());
}

void Tally::add(const Tensors& exact, const Tensors& rounded) {
  for (size_t i = 0; i < std::min({exact.size(), rounded.size(), sums_.size()}); ++i)
    add_result(i, exact[i].view(), rounded[i].view());
}

void Tally::add_result(size_t result, const TensorView& exact, const TensorView& rounded) {
  const std::optional<Tensor>& labels = parts_[result].labels;
  const int32_t* part_of = labels ? labels->view().as<int32_t>() : nullptr;
  const Shape& shape = exact.shape();
  const std::array<int, 2> axes = column_axes(shape);
  const Dims strides = dense_strides(shape);
  for (PartSums& own : sums_[result]) {
    own.is_image = shape.size() > 3;
    for (size_t k = 0; k < axes.size(); ++k) {
      if (axes[k] >= 0) own.columns[k].resize(std::max<size_t>(own.columns[k].size(), shape[axes[k]]));
    }
  }
  const bool has_same_type = exact.type == rounded.type;
  for (int64_t i = 0, count = exact.type.elements(); i < count; ++i) {
    const double value = exact.get(i);
    if (!std::isfinite(value)) continue;
    Sums one;
    // If the shapes differ, all of the result's values count as wrong.
    one.add(value, has_same_type ? rounded.get(i) : 0);
    PartSums& own = sums_[result][part_of != nullptr ? part_of[i] : 0];
    own.all.add(one);
    if (std::fabs(value) < kLeastFill) own.beside_fills.add(one);
    for (size_t k = 0; k < axes.size(); ++k) {
      if (axes[k] >= 0) own.columns[k][i / strides[axes[k]] % shape[axes[k]]].add(one);
    }
  }
}

bool Tally::varies(const Sums& sums) {
  // Anything that varies less than this is a constant with fp32's rounding errors.
  constexpr double kLeastVariation = 1e-11;
  return sums.count >= kLeastCount && sums.about_mean() > kLeastVariation * sums.squares;
}

// Where nothing varies, the constant is the signal.
Tally::Group Tally::without_offset(const Sums& sums) {
  return {sums.count, varies(sums) ? sums.about_mean() : sums.squares, sums.noise};
}

std::vector<Tally::Group> Tally::bands_of(std::span<const Sums> columns, bool only_at_gaps) {
  // A logit's mean affects the rank of its class, and so is signal. A mean counts as an offset only if it is at least
  // this large, and at least this many standard deviations.
  constexpr double kLargeOffset = 8;
  // A column whose variance is this small a fraction of the largest is constant in theory, and holds only rounding
  // errors.
  constexpr double kNegligibleVariance = 1e-12;
  std::vector<std::pair<double, Sums>> by_variance;
  for (Sums column : columns) {
    // A feature that is mostly zero has no meaningful scale.
    if (!varies(column) || 2 * column.zeros >= column.count) continue;
    const double variance = column.about_mean() / column.count;
    if (std::fabs(column.mean()) >= kLargeOffset * std::max(std::sqrt(variance), 1.0)) {
      column.squares = column.about_mean();
      column.sum = 0;
    }
    by_variance.emplace_back(variance, column);
  }
  std::ranges::stable_sort(by_variance, std::greater(), &std::pair<double, Sums>::first);
  std::vector<Group> bands;
  for (auto column = by_variance.begin(); column != by_variance.end();) {
    double variance = column->first;
    if (variance < kNegligibleVariance * by_variance[0].first) break;
    Sums band;
    int64_t count = 0;
    for (; column != by_variance.end() && column->first * kBandWidth * kBandWidth >= variance; ++column, ++count) {
      band.add(column->second);
      if (only_at_gaps) variance = column->first;
    }
    // Among many features, one or two are nearly dead, and are not worth a band.
    if (!only_at_gaps || count > 2) bands.push_back(without_offset(band));
  }
  return bands;
}

std::vector<Tally::Group> Tally::groups_of(size_t result, size_t part) const {
  const OutputParts::Part& kind = parts_[result].parts[part];
  const PartSums& own = sums_[result][part];
  if (own.all.count == 0) return {};
  if (kind.is_whole) return {{own.all.count, own.all.count * own.all.count, own.all.differing * own.all.differing}};
  if (kind.is_probability) return {{own.all.count, own.all.squares, own.all.noise}};
  std::vector<Group> groups = {without_offset(own.all)};
  const Sums& rest = own.beside_fills;
  if (rest.count < own.all.count && varies(rest) && rest.squares < rest.count * kMostBesideFills * kMostBesideFills)
    groups.push_back(without_offset(rest));
  for (size_t k = 0; k < own.columns.size(); ++k) {
    const bool is_long = own.columns[k].size() > (!own.is_image ? kMostShortAxis : (k == 1 ? kMostShortChannels : 0));
    std::ranges::copy(bands_of(own.columns[k], is_long), std::back_inserter(groups));
  }
  return groups;
}

double Tally::ratio(size_t result) const {
  if (result >= sums_.size()) return 0;
  Sums all;
  double worst = 0;
  for (size_t part = 0; part < sums_[result].size(); ++part) {
    const Sums& own = sums_[result][part].all;
    all.add(own);
    // A few numbers may be near zero by chance, and zeros have no scale.
    const bool has_own_scale = own.squares > 0 && (own.count >= kLeastCount / 2 || sums_[result].size() == 1);
    if (!has_own_scale && !parts_[result].parts[part].is_whole) continue;
    for (const Group& group : groups_of(result, part)) {
      if (group.noise > 0) worst = std::max(worst, group.noise / group.signal);
    }
  }
  const bool is_whole = std::ranges::all_of(parts_[result].parts, &OutputParts::Part::is_whole);
  return is_whole || all.noise == 0 ? worst : std::max(worst, all.noise / all.squares);
}

double Tally::worst() const {
  double worst = 0;
  for (size_t result = 0; result < sums_.size(); ++result) worst = std::max(worst, ratio(result));
  return worst;
}

double Tally::total() const {
  double total = 0;
  for (size_t result = 0; result < sums_.size(); ++result) total += ratio(result);
  return total;
}

bool Tally::has_mixed_scales(size_t result) const {
  double least = kInfinity;
  double most = 0;
  for (size_t part = 0; part < sums_[result].size(); ++part) {
    const Sums& own = sums_[result][part].all;
    if (own.squares == 0) continue;
    if (parts_[result].parts[part].is_whole) return true;
    most = std::max(most, own.squares / own.count);
    for (const Group& group : groups_of(result, part)) least = std::min(least, group.signal / group.count);
  }
  return most > kBandWidth * kBandWidth * least;
}

}  // namespace dragonet
