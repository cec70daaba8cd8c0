#include "convert.h"

NB_MODULE(_core, module) {
  using namespace dragonet::python;
  // Programs that live until exit are not leaks, and reporting them would break the promise to print nothing.
  nb::set_leak_warnings(false);
  const auto error = nb::steal(PyErr_NewExceptionWithDoc(
      "dragonet.Error", "Raised for any failure. Its message names the cause and how to fix it.", nullptr, nullptr));
  module.attr("Error") = error;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Failure& failure) {
          PyErr_SetObject(static_cast<PyObject*>(type), to_python(dragonet::Tree(failure.what())).ptr());
        } catch (const std::bad_alloc&) {
          PyErr_SetString(static_cast<PyObject*>(type), "out of memory");
        }
      },
      error.ptr());
  module.attr("version") = DRAGONET_VERSION;
  bind_runtime(module);
  bind_compiler(module);
  bind_images(module);
  bind_llm(module);
  bind_embedding(module);
  bind_speech(module);
  bind_constraints(module);
  bind_measure(module);
  bind_dialogue(module);
}
