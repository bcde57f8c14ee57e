cmake_minimum_required(VERSION 3.21)
project(stapes LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()

if(NOT MSVC)
  # No contraction: a product is fused only where the source says so, in every copy of a loop.
  add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC 12's own AVX-512 headers trip these two.
    add_compile_options(-Wno-maybe-uninitialized -Wno-uninitialized)
  endif()
endif()

find_package(Threads REQUIRED)
add_library(stapes_engine SHARED engine.cpp pool.cpp system.cpp)
target_link_libraries(stapes_engine PRIVATE Threads::Threads)
target_include_directories(stapes_engine INTERFACE .)
set_target_properties(stapes_engine PROPERTIES PREFIX lib)  # on Windows too

# Only the kernels get instruction-set flags. The rest of the library runs on any CPU of the family.
set(STAPES_ISAS "" CACHE STRING "The instruction sets to build kernels for. By default, all")
function(add_backend name)
  if(STAPES_ISAS AND NOT name IN_LIST STAPES_ISAS)
    return()
  endif()
  string(TOUPPER ${name} upper)
  add_library(${name} OBJECT kernels/kernels.cpp)
  target_compile_definitions(${name} PRIVATE STAPES_BACKEND=${name} STAPES_${upper})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_sources(stapes_engine PRIVATE $<TARGET_OBJECTS:${name}>)
  target_compile_definitions(stapes_engine PRIVATE STAPES_WITH_${upper})
endfunction()

# Ask the compiler, since CMAKE_SYSTEM_PROCESSOR names the host when macOS or Windows cross-builds.
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("#if !defined(__x86_64__) && !defined(_M_X64)\n#error\n#endif\nint main() {}" TARGET_X86)
check_cxx_source_compiles("#if !defined(__aarch64__)\n#error\n#endif\nint main() {}" TARGET_ARM)

add_backend(portable)
if(TARGET_X86)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "MSVC")
    set(avx2_flags /arch:AVX2)
    set(avx512_flags /arch:AVX512)
  else()
    set(avx2_flags -mavx2 -mfma -mf16c)
    set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
    set(vnni_flags -mavx512vnni)
    if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
      list(APPEND vnni_flags -fschedule-insns -fsched-pressure)  # or it spills the int8 tile
    endif()
  endif()
  add_backend(avx2 ${avx2_flags})
  add_backend(avx512 ${avx512_flags})
  add_backend(avx512vnni ${avx512_flags} ${vnni_flags})
elseif(TARGET_ARM)
  add_backend(neon -march=armv8.2-a+dotprod)
endif()

install(TARGETS stapes_engine LIBRARY DESTINATION stapes/engine RUNTIME DESTINATION stapes/engine)

option(STAPES_TESTS "Build the program that replays recorded runs for the tests" OFF)
if(STAPES_TESTS)
  add_executable(replay tests/replay.cpp)
  target_link_libraries(replay PRIVATE stapes_engine Threads::Threads)
endif()
