if(DRAGONET_OPERATORS)
  dragonet_select_operators(${DRAGONET_OPERATORS})
endif()

dragonet_library(dragonet_runtime DEVICE FOLDERS base format runtime NEEDS Threads::Threads ${CMAKE_DL_LIBS}
                 $<$<PLATFORM_ID:Android>:log>)
target_include_directories(dragonet_runtime PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(dragonet_runtime PUBLIC DRAGONET_VERSION="${PROJECT_VERSION}")
target_compile_definitions(dragonet_runtime PRIVATE $<$<BOOL:${DRAGONET_CPU}>:DRAGONET_CPU>
                           $<$<BOOL:${DRAGONET_LLM}>:DRAGONET_LLM>)

dragonet_library(dragonet_qnn DEVICE FOLDERS backends/qnn/api backends/qnn/run NEEDS dragonet_runtime)
set(DRAGONET_QNN_HEADERS "" CACHE PATH "A QNN SDK's include/QNN, which only the GPU's performance hints need")
if(DRAGONET_QNN_HEADERS)
  target_include_directories(dragonet_qnn SYSTEM PRIVATE ${DRAGONET_QNN_HEADERS})
endif()
dragonet_library(dragonet_backends DEVICE FOLDERS backends NEEDS dragonet_qnn)
foreach(backend CPU HTP GPU)
  if(DRAGONET_${backend})
    target_compile_definitions(dragonet_backends PUBLIC DRAGONET_${backend})
  endif()
endforeach()

# The CPU's operators and the speech front end share the FFT, and each is built without the other.
add_library(dragonet_fft STATIC media/fft.cpp)
target_link_libraries(dragonet_fft PUBLIC dragonet_runtime)

dragonet_library(dragonet_image DEVICE FOLDERS media/image NEEDS dragonet_runtime)
# Fused multiply-adds would round the filters' weights differently from Pillow.
target_compile_options(dragonet_image PRIVATE -ffp-contract=off $<$<CONFIG:Release>:-Os>)
# The loops over pixels rely on the compiler to vectorize them, in the smallest build too.
set_source_files_properties(media/image/colours.cpp media/image/image.cpp media/image/resize.cpp PROPERTIES
                            COMPILE_OPTIONS $<IF:$<CONFIG:Debug>,-O1,-O3>)

dragonet_library(dragonet_text DEVICE FOLDERS text NEEDS dragonet_runtime)
dragonet_library(dragonet_chat DEVICE FOLDERS text/chat NEEDS dragonet_text)
# A chat template runs only once for each reply, so its evaluator is compiled for size.
target_compile_options(dragonet_chat PRIVATE $<$<CONFIG:Release>:-Os>)
dragonet_library(dragonet_grammar DEVICE FOLDERS text/grammar text/reply NEEDS dragonet_text)
# A schema is compiled once for many replies, so its compiler is built for size.
target_compile_options(dragonet_grammar PRIVATE $<$<CONFIG:Release>:-Os>)
dragonet_library(dragonet_llm DEVICE FOLDERS text/constraint generate NEEDS dragonet_chat dragonet_grammar dragonet_image)
dragonet_library(dragonet_audio DEVICE FOLDERS media/audio NEEDS dragonet_fft)
dragonet_library(dragonet_speech DEVICE FOLDERS speech NEEDS dragonet_audio dragonet_llm)
# The speech code only drives the model, so it is compiled for size.
target_compile_options(dragonet_speech PRIVATE $<$<CONFIG:Release>:-Os>)

dragonet_library(dragonet_embedding DEVICE FOLDERS embedding NEEDS dragonet_text)
# The model takes nearly all of the time, so what surrounds it is compiled for size.
target_compile_options(dragonet_embedding PRIVATE $<$<CONFIG:Release>:-Os>)

dragonet_library(dragonet_loops DEVICE FOLDERS measure dialogue NEEDS dragonet_backends dragonet_llm)
# The benchmark, the profiler and the chat loop only call the model, so they are compiled for size.
target_compile_options(dragonet_loops PRIVATE $<$<CONFIG:Release>:-Os>)

if(DRAGONET_CPU)
  dragonet_library(dragonet_ops DEVICE FOLDERS ops NEEDS dragonet_fft)
  dragonet_library(dragonet_cpu DEVICE FOLDERS backends/cpu/kernels backends/cpu/run NEEDS dragonet_ops)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    dragonet_add_isa(dragonet_cpu avx2 *.cpp -mavx2 -mfma -mf16c)
    set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
    set(float_loops caches depthwise elementwise gemm pixels quantized_pool rows scaling table winograd)
    list(TRANSFORM float_loops APPEND .cpp)
    dragonet_add_isa(dragonet_cpu avx512 "${float_loops}" ${avx512})
    dragonet_add_isa(dragonet_cpu vnni integer_*.cpp ${avx512} -mavx512vnni)
  endif()
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    dragonet_add_isa(dragonet_cpu neon *.cpp)
    dragonet_add_isa(dragonet_cpu fp16 half_*.cpp -march=armv8.2-a+fp16)
    dragonet_add_isa(dragonet_cpu dotprod integer_*.cpp -march=armv8.2-a+dotprod)
    dragonet_add_isa(dragonet_cpu i8mm integer_*.cpp -march=armv8.2-a+dotprod+i8mm)
  else()
    dragonet_add_isa(dragonet_cpu portable *.cpp)
  endif()
  target_link_libraries(dragonet_backends PUBLIC dragonet_cpu)
endif()

if(DRAGONET_COMPILER)
  target_compile_definitions(dragonet_ops PUBLIC DRAGONET_COMPILER)
  dragonet_library(dragonet_compiler
    FOLDERS compiler/graph compiler/passes compiler/assemble compiler/trial compiler/quantize compiler/ranges
            compiler/check compiler backends/compile backends/cpu/compile backends/qnn/compile
    NEEDS dragonet_backends)
endif()

dragonet_library(dragonet_c_api DEVICE FOLDERS c_api NEEDS dragonet_backends)
# The C API only checks and passes on its arguments, so it is compiled for size.
target_compile_options(dragonet_c_api PRIVATE $<$<CONFIG:Release>:-Os>)
set(parts dragonet_c_api dragonet_backends dragonet_runtime)
if(DRAGONET_CPU)
  list(APPEND parts dragonet_ops dragonet_cpu ${dragonet_isas})
endif()
if(DRAGONET_HTP OR DRAGONET_GPU)
  list(APPEND parts dragonet_qnn)
endif()
if(DRAGONET_LLM)
  target_compile_definitions(dragonet_c_api PRIVATE DRAGONET_LLM)
  list(APPEND parts dragonet_loops dragonet_llm dragonet_chat dragonet_grammar dragonet_text)
endif()
if(DRAGONET_EMBEDDING)
  target_compile_definitions(dragonet_c_api PRIVATE DRAGONET_EMBEDDING)
  list(APPEND parts dragonet_embedding dragonet_text)
endif()
if(DRAGONET_CPU OR DRAGONET_SPEECH)
  list(APPEND parts dragonet_fft)
endif()
list(REMOVE_DUPLICATES parts)
if(DRAGONET_IMAGE)
  target_compile_definitions(dragonet_c_api PRIVATE DRAGONET_IMAGE)
  target_compile_definitions(dragonet_llm PRIVATE DRAGONET_IMAGE)
  target_compile_definitions(dragonet_loops PRIVATE DRAGONET_IMAGE)
  list(APPEND parts dragonet_image)
endif()
if(DRAGONET_SPEECH)
  target_compile_definitions(dragonet_c_api PRIVATE DRAGONET_SPEECH)
  # Speech shares the decoder and the sampler with language models. The linker drops what neither task uses.
  list(APPEND parts dragonet_speech dragonet_audio dragonet_llm dragonet_chat dragonet_grammar dragonet_text)
  list(REMOVE_DUPLICATES parts)
endif()
list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)

# The C++ compiler links these libraries implicitly, but a C project must name them.
set(system_libraries ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})
list(FILTER system_libraries INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+.*)$")
list(APPEND system_libraries m ${CMAKE_DL_LIBS})
if(ANDROID)
  # The NDK's -lc++ means libc++_shared.so, which an app has only if it asks for it.
  list(REMOVE_ITEM system_libraries c++)
  if(ANDROID_STL STREQUAL "c++_shared")
    list(APPEND system_libraries c++_shared log)
  else()
    list(APPEND system_libraries c++_static c++abi log)
  endif()
else()
  list(APPEND system_libraries pthread)
endif()
set(dragonet_system_libraries ${system_libraries} PARENT_SCOPE)

add_library(dragonet SHARED ${objects})
add_library(dragonet_static STATIC ${objects})
set_target_properties(dragonet_static PROPERTIES OUTPUT_NAME dragonet EXPORT_NAME static
                      ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
foreach(library dragonet dragonet_static)
  set_target_properties(${library} PROPERTIES LINKER_LANGUAGE CXX)
  add_dependencies(${library} ${parts})
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE ${system_libraries})
endforeach()
if(dragonet_optimises_at_link)
  # The LTO sections are removed because another version of GCC would refuse to link with them.
  add_custom_command(TARGET dragonet_static POST_BUILD VERBATIM
                     COMMAND ${CMAKE_OBJCOPY} -D --remove-section=.gnu.lto_* $<TARGET_FILE:dragonet_static>)
endif()
# Forbidding undefined symbols also keeps the library from depending on the compiler's code.
target_link_options(dragonet PRIVATE LINKER:--no-undefined LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/c_api/exports.map)
add_library(dragonet::dragonet ALIAS dragonet)
add_library(dragonet::static ALIAS dragonet_static)
