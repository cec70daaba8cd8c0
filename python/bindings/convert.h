// Converts between Python's values and Dragonet's.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <stdexcept>

#include "base/record.h"
#include "runtime/session.h"

namespace dragonet::python {

namespace nb = nanobind;

// Python sees this exception as dragonet.Error.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class T>
T unwrap(Result<T> result) {
  if (!result.ok()) throw Failure(result.error().message());
  return std::move(*result);
}
inline void unwrap(const Status& status) {
  if (!status.ok()) throw Failure(status.error().message());
}

// Runs `work`, which returns a Result, while other Python threads run too.
auto without_gil(auto work) {
  const nb::gil_scoped_release released;
  return unwrap(work());
}

// Does the same for work that calls back into Python. If the work fails and `raised` is set, that is thrown instead.
auto without_gil(auto work, const std::exception_ptr& raised) {
  try {
    return without_gil(work);
  } catch (const Failure&) {
    if (raised) std::rethrow_exception(raised);
    throw;
  }
}

Tree tree_from(nb::handle object);
nb::object to_python(const Tree& tree);

template <class T>
T record_from(nb::handle object) {
  return unwrap(parse<T>(tree_from(object)));
}

// A NumPy array or a torch tensor, without a copy.
using Array = nb::ndarray<nb::ro, nb::device::cpu>;
Input input_from(const Array& array);
std::vector<Input> inputs_from(const std::vector<Array>& arrays);
// The array must be dense, and stays alive as long as the result.
Tensor tensor_from(const Array& array);
std::vector<Tensor> tensors_from(const std::vector<Array>& arrays);
// Returns a NumPy array that shares the tensor's memory. NumPy has no bfloat16, so its bits come as uint16.
nb::object to_python(const Tensor& tensor);

struct Loaded {
  std::shared_ptr<const Program> program;
  int threads = 0;  // The benchmark reports it.
};

void bind_constraints(nb::module_& module);
void bind_dialogue(nb::module_& module);
void bind_embedding(nb::module_& module);
void bind_images(nb::module_& module);
void bind_llm(nb::module_& module);
void bind_measure(nb::module_& module);
void bind_speech(nb::module_& module);
void bind_runtime(nb::module_& module);
void bind_compiler(nb::module_& module);

}  // namespace dragonet::python
