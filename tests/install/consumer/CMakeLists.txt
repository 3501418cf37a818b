# KERNELS is the language that compiles the kernel: CXX, HIP or CUDA. Without it there is only annotated C.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES C ${KERNELS})
find_package(laneprobe 0.1 CONFIG REQUIRED COMPONENTS roctx hip)

add_executable(annotated annotated.c)
target_link_libraries(annotated PRIVATE laneprobe::roctx)
install(TARGETS annotated)
install(IMPORTED_RUNTIME_ARTIFACTS laneprobe::roctx LIBRARY DESTINATION lib)
set_target_properties(annotated PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")

if(KERNELS)
  add_subdirectory(kernels)
endif()
