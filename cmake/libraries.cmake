# dragonet_library(<name> [DEVICE] FOLDERS <folder>... [NEEDS <library>...])
#
# A static library of the sources directly inside the folders, which are relative to src/.
# DEVICE marks code that ships on a phone; it may include nothing of the compiler's.
function(dragonet_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "DEVICE" "" "FOLDERS;NEEDS")
  set(files)
  foreach(folder IN LISTS arg_FOLDERS)
    file(GLOB found CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cpp ${PROJECT_SOURCE_DIR}/src/${folder}/*.h)
    list(APPEND files ${found})
  endforeach()
  if(arg_DEVICE)
    foreach(file IN LISTS files)
      file(STRINGS ${file} forbidden REGEX "^#include \"(compiler|.*/compile)/")
      if(forbidden)
        message(FATAL_ERROR "${file} ships on devices, so it may not have ${forbidden}")
      endif()
    endforeach()
  endif()
  add_library(${name} STATIC ${files})
  target_link_libraries(${name} PUBLIC ${arg_NEEDS})
endfunction()

# Adds the CPU's inner loops in the files that `pattern` matches to `library`, compiled for one instruction set.
function(dragonet_add_isa library isa pattern)
  file(GLOB loops CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backends/cpu/isa/${pattern})
  string(TOUPPER ${isa} upper)
  add_library(dragonet_${isa} OBJECT ${loops})
  target_include_directories(dragonet_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(dragonet_${isa} PRIVATE DGN_ISA=${isa} DGN_ISA_NAME="${isa}" DGN_ISA_${upper})
  # Always optimised: see the note on inlining in isa/vector.h.
  target_compile_options(dragonet_${isa} PRIVATE $<IF:$<CONFIG:Debug>,-O1,-O3> -fno-math-errno ${ARGN})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    # The first scheduling pass lifts loads so far that sums spill.
    target_compile_options(dragonet_${isa} PRIVATE -fno-schedule-insns)
  endif()
  set_target_properties(dragonet_${isa} PROPERTIES UNITY_BUILD OFF)
  target_sources(${library} PRIVATE $<TARGET_OBJECTS:dragonet_${isa}>)
endfunction()
