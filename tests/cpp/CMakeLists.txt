# GoogleTest is built from source, to get the same compiler and sanitizers. Debian's `googletest` package puts it here.
set(DRAGONET_GOOGLETEST /usr/src/googletest CACHE PATH "GoogleTest's source")
set(BUILD_GMOCK OFF)
set(INSTALL_GTEST OFF)
set(CMAKE_POLICY_VERSION_MINIMUM 3.10)
add_subdirectory(${DRAGONET_GOOGLETEST} googletest EXCLUDE_FROM_ALL)
target_compile_options(gtest PRIVATE -w -O0)

function(dragonet_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;NEEDS")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE gtest_main ${arg_NEEDS})
  target_compile_definitions(${name} PRIVATE TEST_FILES="${PROJECT_SOURCE_DIR}/tests/files/")
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

dragonet_test(runtime_test NEEDS dragonet_backends
              SOURCES base_test.cpp format_test.cpp kernels_test.cpp limits_test.cpp saved_programs_test.cpp
                      thread_pool_test.cpp cores_test.cpp kernel_cases.cpp)
dragonet_test(constraint_test NEEDS dragonet_backends dragonet_llm SOURCES constraint_test.cpp)
dragonet_test(session_test NEEDS dragonet_runtime SOURCES session_test.cpp)
dragonet_test(fft_test NEEDS dragonet_fft SOURCES fft_test.cpp)
dragonet_test(speculation_test NEEDS dragonet_backends dragonet_llm SOURCES speculation_test.cpp failover_test.cpp)
if(CMAKE_CROSSCOMPILING_EMULATOR MATCHES "qemu-aarch64")
  # The default processor has every extension. The A76 lacks i8mm, and the A53 lacks all of them.
  foreach(cpu cortex-a76 cortex-a53)
    add_test(NAME ${cpu} COMMAND runtime_test --gtest_filter=*Saved*:Processor.*)
    set_tests_properties(${cpu} PROPERTIES ENVIRONMENT "QEMU_CPU=${cpu};GTEST_OUTPUT=")
  endforeach()
endif()
# The fake QNN library has this name so that the runtime also finds rpcmem in it.
add_library(cdsprpc SHARED fake_qnn.cpp)
target_include_directories(cdsprpc PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(cdsprpc PRIVATE -O0)
dragonet_test(phone_test SOURCES phone_test.cpp bad_phone_test.cpp NEEDS dragonet_qnn cdsprpc)
target_compile_definitions(phone_test PRIVATE FAKE_QNN="$<TARGET_FILE:cdsprpc>")

dragonet_test(c_api_test SOURCES c_api_test.cpp c_caller.c NEEDS dragonet)

if(DRAGONET_COMPILER)
  dragonet_test(compiler_test NEEDS dragonet_compiler
                SOURCES passes_test.cpp planning_test.cpp quantize_test.cpp recipes_test.cpp rerouting_test.cpp
                        traits_test.cpp)
  target_compile_definitions(compiler_test PRIVATE HELPER="$<TARGET_FILE:dragonet-helper>")
  add_dependencies(compiler_test dragonet-helper)
endif()
