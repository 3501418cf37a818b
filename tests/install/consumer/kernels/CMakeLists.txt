find_package(laneprobe CONFIG REQUIRED)

if(KERNELS STREQUAL "CUDA")
  add_executable(app spread.cu)
  laneprobe_instrument(app)
  return()
endif()

set_source_files_properties(spread.hip PROPERTIES LANGUAGE ${KERNELS})
add_library(spread OBJECT spread.hip)
add_library(consumer::spread ALIAS spread)
if(KERNELS STREQUAL "CXX")
  target_compile_options(spread PRIVATE "SHELL:-x hip")
endif()

add_executable(app main.c)
target_link_libraries(app PRIVATE spread laneprobe::hip laneprobe::roctx)
laneprobe_instrument(consumer::spread app app)

# Its link is not clang's.
laneprobe_instrument(annotated)
