if(DRAGONET_COMPILER)
  add_executable(dragonet-helper helper.cpp)
  target_link_libraries(dragonet-helper PRIVATE dragonet_compiler)
endif()
