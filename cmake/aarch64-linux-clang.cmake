# Clang, which the NDK has too, over the libraries and the linker of g++-aarch64-linux-gnu.
include(${CMAKE_CURRENT_LIST_DIR}/aarch64-linux.cmake)
find_program(DRAGONET_CLANG NAMES clang-22 clang-21 clang-20 clang-19 clang REQUIRED)
string(REGEX REPLACE "clang([-0-9]*)$" "clang++\\1" CMAKE_CXX_COMPILER ${DRAGONET_CLANG})
set(CMAKE_C_COMPILER ${DRAGONET_CLANG})
set(CMAKE_C_COMPILER_TARGET aarch64-linux-gnu)
set(CMAKE_CXX_COMPILER_TARGET aarch64-linux-gnu)
# GCC 12's std::stable_sort calls a function that the same library deprecates.
string(APPEND CMAKE_CXX_FLAGS_INIT " -Wno-deprecated-declarations")
