// An operator is a struct of attributes with these members, all in its family's file:
//
//   name()      its stable name in files and in Python
//   fields()    its attributes (see base/record.h)
//   infer()     the shape rule; it rejects whatever `evaluate` or a fast kernel could not run safely
//   evaluate()  the reference kernel: plain, exact in double precision, for every dtype, and free of allocation
//   work()      optional: its multiply-adds, if they are not about one per element
//   traits()    optional: see traits.h
//   bound()     optional: the range of its result, given its operands' ranges; one that only moves data needs none
//   kEffect     optional: see Effect
//   kFamily     optional: see Family
//
// `Op` holds any of them. The meaning of a name and its attributes never changes.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/record.h"
#include "base/tensor.h"
#include "ops/selection.h"
#include "ops/traits.h"

namespace dragonet {

using Types = std::vector<TensorType>;
using TypeList = std::span<const TensorType>;

// What a pass must not assume of an operator.
enum class Effect {
  kNone,
  kOpaque,  // Its inputs alone do not give its result, so it is never computed ahead of time.
  kChecks,  // It runs even if nothing uses its result.
};

// How the positions in an operator's result follow from those in its operands.
enum class Family {
  kOther,
  kElementwise,  // Each element of the result depends on the same element of each operand, after broadcasting.
  kGather,       // It picks elements of its first operand, at the positions in the others.
  kScatter,      // It merges its second operand into its first, at the positions in the others.
};

// Only the compiler asks for traits and bounds, so a build without it leaves out their code.
#ifdef DRAGONET_COMPILER
inline constexpr bool kHasTraits = true;
#else
inline constexpr bool kHasTraits = false;
#endif

class Op {
 public:
  template <class T>
    requires requires(const T& op) { op.evaluate(Views(), Views()); } && (!std::is_same_v<T, Op>)
  Op(T op) : self_(std::make_shared<const Model<T>>(std::move(op))) {}

  std::string_view name() const { return self_->name(); }
  Tree attributes() const { return self_->attributes(); }
  Result<Types> infer(TypeList inputs) const;
  // The tensors must have passed `infer`.
  Status evaluate(Views inputs, Views outputs) const;
  double work(TypeList inputs, TypeList outputs) const { return self_->work(inputs, outputs); }
  Effect effect() const { return self_->effect(); }
  ops::Traits traits() const { return self_->traits(); }
  // The range of each result's elements, NaN aside, before they wrap or round to their dtype.
  ops::Interval bound(ops::Intervals operands, TypeList inputs) const { return self_->bound(operands, inputs); }
  bool is(Family family) const { return self_->family() == family; }

  // The attributes if this is a T, else null.
  template <class T>
  const T* as() const {
    const auto* model = dynamic_cast<const Model<T>*>(self_.get());
    return model != nullptr ? &model->op : nullptr;
  }

 private:
  struct Concept {
    virtual ~Concept() = default;
    virtual std::string_view name() const = 0;
    virtual Tree attributes() const = 0;
    virtual Result<Types> infer(TypeList inputs) const = 0;
    virtual Status evaluate(Views inputs, Views outputs) const = 0;
    virtual double work(TypeList inputs, TypeList outputs) const;
    virtual ops::Traits traits() const = 0;
    virtual ops::Interval bound(ops::Intervals operands, TypeList inputs) const;
    virtual Effect effect() const = 0;
    virtual Family family() const = 0;
  };

  template <class T>
  struct Model final : Concept {
    explicit Model(T attributes) : op(std::move(attributes)) {}
    std::string_view name() const override { return op.name(); }
    Tree attributes() const override { return to_tree(op); }
    Result<Types> infer(TypeList inputs) const override { return op.infer(inputs); }
    Status evaluate(Views inputs, Views outputs) const override { return op.evaluate(inputs, outputs); }
    double work(TypeList inputs, TypeList outputs) const override {
      if constexpr (requires { op.work(inputs, outputs); }) return op.work(inputs, outputs);
      return Concept::work(inputs, outputs);
    }
    ops::Traits traits() const override {
      if constexpr (kHasTraits && requires { op.traits(); }) return op.traits();
      return {};
    }
    ops::Interval bound(ops::Intervals operands, TypeList inputs) const override {
      if constexpr (kHasTraits && requires { op.bound(operands, inputs); }) return op.bound(operands, inputs);
      return Concept::bound(operands, inputs);
    }
    Effect effect() const override {
      if constexpr (requires { T::kEffect; }) return T::kEffect;
      return Effect::kNone;
    }
    Family family() const override {
      if constexpr (requires { T::kFamily; }) return T::kFamily;
      return Family::kOther;
    }
    T op;
  };

  std::shared_ptr<const Concept> self_;
};

// Finds operators by name. Each family adds its own, with default attributes.
class OpRegistry {
 public:
  static const OpRegistry& instance();

  Result<Op> make(std::string_view name, const Tree& attributes) const;
  std::vector<std::string_view> names() const;

  template <class T>
  void add(T defaults = {}) {
    if constexpr (requires { requires !is_built(T::name()); }) {
      return;
    } else if (is_built(defaults.name())) {
      entries_.push_back({std::move(defaults), [](const Op& prototype, const Tree& attributes) -> Result<Op> {
                            T op = *prototype.as<T>();
                            DGN_TRY(from_tree(attributes, op));
                            return op;
                          }});
    }
  }

 private:
  struct Entry {
    Op prototype;
    Result<Op> (*make)(const Op& prototype, const Tree& attributes);
  };
  std::vector<Entry> entries_;
};

// Checks that shape rules share.
Status expect_inputs(TypeList inputs, size_t least, size_t most);
Status expect_same_dtype(TypeList inputs);
Status expect_floats(TypeList inputs);
Status expect_axis(int64_t axis, const TensorType& type);
Result<Shape> broadcast(const Shape& a, const Shape& b);

// A shape seen as [outer, length, inner] around one axis.
struct AxisSplit {
  AxisSplit(const Shape& shape, int64_t axis)
      : outer(shape.slice(0, axis).product()),
        length(shape[axis]),
        inner(shape.slice(axis + 1, shape.size()).product()) {}

  // A line is the `length` elements along the axis, `inner` apart.
  int64_t lines() const { return outer * inner; }
  int64_t line_start(int64_t line) const { return line / inner * length * inner + line % inner; }

  int64_t outer, length, inner;
};

}  // namespace dragonet
