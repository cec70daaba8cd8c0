# A phone for the fake library, as the runtime finds one.
set(phone ${CMAKE_CURRENT_BINARY_DIR}/phone)
file(WRITE ${phone}/vendor/build.prop "ro.soc.manufacturer=QTI\nro.soc.model=SM8650\n")
foreach(name libQnnHtp.so libQnnGpu.so)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/libcdsprpc.so ${phone}/${name} SYMBOLIC)
endforeach()

set(runner ${PROJECT_SOURCE_DIR}/tools/runner)
add_library(fuzz_targets STATIC mutation.cpp seeds.cpp targets.cpp
            ${runner}/arguments.cpp ${runner}/array_files.cpp ${runner}/file_formats.cpp ${runner}/input_list.cpp)
target_sources(fuzz_targets PRIVATE image_targets.cpp ${runner}/frame_files.cpp ${runner}/report.cpp)
target_link_libraries(fuzz_targets PUBLIC dragonet_image)
target_include_directories(fuzz_targets PUBLIC ${runner} ${PROJECT_SOURCE_DIR}/tests/cpp)
target_compile_definitions(fuzz_targets PRIVATE FAKE_PHONE="${phone}")
target_link_libraries(fuzz_targets PUBLIC dragonet_backends dragonet_llm cdsprpc gtest)

dragonet_test(fuzz_test SOURCES fuzz_test.cpp NEEDS fuzz_targets)
if(DRAGONET_FUZZER)
  add_executable(fuzzer fuzzer.cpp)
  target_link_libraries(fuzzer PRIVATE fuzz_targets -fsanitize=fuzzer)
else()
  target_compile_options(fuzz_targets PRIVATE -O0)
endif()
