if(DRAGONET_COMPILER)
  add_executable(dragonet-helper helper.cpp)
  target_link_libraries(dragonet-helper PRIVATE dragonet_compiler)
endif()

if(DRAGONET_RUNNER)
  file(GLOB sources CONFIGURE_DEPENDS runner/*.cpp)
  add_executable(dragonet-run ${sources})
  target_link_libraries(dragonet-run PRIVATE dragonet_loops dragonet_embedding dragonet_image dragonet_speech)
  # The runner has no hot loops, and -Os takes the least time to compile.
  target_compile_options(dragonet-run PRIVATE $<$<NOT:$<CONFIG:Debug>>:-Os>)
endif()
