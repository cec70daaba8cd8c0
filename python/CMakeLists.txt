find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS ${bindings})
target_link_libraries(_core PRIVATE dragonet_compiler dragonet_llm dragonet_loops)
target_link_libraries(_core PRIVATE dragonet_embedding)
target_link_libraries(_core PRIVATE dragonet_image)
target_link_libraries(_core PRIVATE dragonet_speech)

if(SKBUILD)
  install(TARGETS _core dragonet-helper DESTINATION .)
  if(DRAGONET_BOARD_RUNNER)
    install(PROGRAMS ${DRAGONET_BOARD_RUNNER} DESTINATION linux-aarch64 RENAME dragonet-run)
  endif()
  # From which `--device` builds the runner for a phone or a board.
  install(FILES ../CMakeLists.txt ../pyproject.toml DESTINATION source)
  install(DIRECTORY ../cmake ../include ../src DESTINATION source PATTERN compile EXCLUDE PATTERN compiler EXCLUDE)
  install(FILES ../tools/CMakeLists.txt DESTINATION source/tools)
  install(DIRECTORY ../tools/runner DESTINATION source/tools)
endif()
