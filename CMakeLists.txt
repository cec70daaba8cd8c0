cmake_minimum_required(VERSION 3.22)

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(dragonet VERSION ${version} LANGUAGES C CXX)

option(DRAGONET_CPU "Build the CPU backend" ON)
option(DRAGONET_COMPILER "Build the compiler and its helper, which run on the workstation" ON)
option(DRAGONET_PYTHON "Build the Python extension, as building the wheel always does" OFF)
option(DRAGONET_TESTS "Build the C++ tests" OFF)
option(DRAGONET_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Only the inner loops gain from -O3, and they ask for it themselves.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffunction-sections -fdata-sections
                    $<$<BOOL:${DRAGONET_WERROR}>:-Werror>)
# GCC 12 reports these falsely inside std::string and std::variant.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict> $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
add_link_options(LINKER:--gc-sections)

find_package(Threads REQUIRED)
include(cmake/libraries.cmake)
add_subdirectory(src)
add_subdirectory(tools)
if(SKBUILD OR DRAGONET_PYTHON)
  add_subdirectory(python)
endif()
if(DRAGONET_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
