// An operator is a plain struct whose data members are its attributes. It lives in the file of its family (conv.h,
// movement.h and so on), and `Op` below holds any such struct. ops/rotary.h is a short example to copy.
//
// Every operator has these members. Each may be static or const, except `fields`.
//
//   std::string_view name()
//       Returns the name that files and Python use.
//   void fields(auto& field)
//       Calls `field("axis", axis)` for each attribute, so that it can be stored and loaded. See base/record.h.
//   Result<Types> infer(TypeList inputs)
//       The shape rule: returns the types of the results. Files are untrusted, so it must reject every input type and
//       attribute value that `evaluate` or a fast kernel could not run safely. `Op` starts each error with the
//       operator's name and input types, so a message need not repeat them.
//   Status evaluate(Views inputs, Views outputs)
//       The reference kernel, with which the fast kernels are compared. It is simple, computes in double precision,
//       handles every dtype that `infer` accepts, and allocates nothing. The caller allocates the outputs.
//
// These members are optional. Leaving one out is always correct for traits(), bound() and kFamily, but the compiler
// then optimizes less around the operator.
//
//   double work(TypeList inputs, TypeList outputs)
//       Estimates the number of multiply-adds. The default is one for each element of the first input or of the
//       largest output, whichever has more.
//   Traits traits()
//       Returns what passes may assume about the operator. See traits.h.
//   Interval bound(Intervals operands, TypeList inputs)
//       Returns the range of the result, given the range of each operand. An operator that only moves or selects
//       elements needs none, because the default derives the range from its traits.
//   static constexpr Effect kEffect
//       Needed if the operator is not a pure function. See Effect.
//   static constexpr Family kFamily
//       Marks the operator as elementwise, a gather or a scatter. See Family.
//
// Register the struct in its family's `add_` function. A new family's function must also be listed in registry.cpp.
// Once released, a name or an attribute never changes its meaning, and a new attribute's default must keep the old
// behaviour.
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

// Says how an operator differs from a pure function, which passes may fold or remove.
enum class Effect {
  kNone,
  kOpaque,  // The result does not depend on the inputs alone, so it is never constant-folded.
  kChecks,  // The operator can fail the run on purpose, so it runs even if its result is unused.
};

// Says how positions in an operator's result relate to positions in its operands.
enum class Family {
  kOther,
  kElementwise,  // Each element of the result depends on the same element of each operand, after broadcasting.
  kGather,       // The result is elements of the first operand, at the indices that the other operands give.
  kScatter,      // The second operand is merged into the first, at the indices that the other operands give.
};

// Only the compiler uses traits and bounds, so a build without the compiler leaves out their code.
#ifdef DRAGONET_COMPILER
inline constexpr bool kHasTraits = true;
#else
inline constexpr bool kHasTraits = false;
#endif

// An immutable operator of any type, with its attributes. Copies are cheap, because they share the operator.
class Op {
 public:
  template <class T>
    requires requires(const T& op) { op.evaluate(Views(), Views()); } && (!std::is_same_v<T, Op>)
  Op(T op) : self_(std::make_shared<const Model<T>>(std::move(op))) {}

  std::string_view name() const { return self_->name(); }
  Tree attributes() const { return self_->attributes(); }
  Result<Types> infer(TypeList inputs) const;
  // Runs the reference kernel, unless every output is empty. The tensors' types must have passed `infer`.
  Status evaluate(Views inputs, Views outputs) const;
  double work(TypeList inputs, TypeList outputs) const { return self_->work(inputs, outputs); }
  Effect effect() const { return self_->effect(); }
  ops::Traits traits() const { return self_->traits(); }
  // Returns the range of the results' elements, ignoring NaN, before they wrap or round to their dtype.
  ops::Interval bound(ops::Intervals operands, TypeList inputs) const { return self_->bound(operands, inputs); }
  bool is(Family family) const { return self_->family() == family; }

  // Returns the operator's struct if its type is exactly T, and null otherwise.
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

// Creates operators from their stored names and attributes.
class OpRegistry {
 public:
  static const OpRegistry& instance();

  Result<Op> make(std::string_view name, const Tree& attributes) const;
  std::vector<std::string_view> names() const;

  // Registers an operator under `defaults.name()`, unless this build leaves it out (see selection.h). An attribute that
  // a file does not give keeps its value in `defaults`.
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

// These checks are shared by the shape rules. `expect_floats` also requires all inputs to have one dtype.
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

  // A line is the `length` elements along the axis. They lie `inner` elements apart in memory.
  int64_t lines() const { return outer * inner; }
  int64_t line_start(int64_t line) const { return line / inner * length * inner + line % inner; }

  int64_t outer, length, inner;
};

}  // namespace dragonet
