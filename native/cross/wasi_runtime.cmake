# Zig builds its C++ runtime for WASI without exceptions, so any error would abort the module. This
# builds the parts that we need with them, from the sources that come with the compiler.
set(abi
    abort_message cxa_aux_runtime cxa_default_handlers cxa_exception cxa_exception_storage
    cxa_handlers cxa_personality cxa_virtual fallback_malloc private_typeinfo stdlib_exception
    stdlib_new_delete stdlib_stdexcept stdlib_typeinfo)
set(library
    chrono error_category functional memory new_helpers stdexcept string system_error verbose_abort)
list(TRANSFORM abi REPLACE ".+" "${ZIG_FOLDER}/lib/libcxxabi/src/\\0.cpp")
list(TRANSFORM library REPLACE ".+" "${ZIG_FOLDER}/lib/libcxx/src/\\0.cpp")

add_library(cxx_runtime OBJECT ${abi} ${library} ${ZIG_FOLDER}/lib/libunwind/src/Unwind-wasm.c
            ${CMAKE_CURRENT_LIST_DIR}/wasi_tag.c)
target_compile_options(cxx_runtime PRIVATE -w -Os -fexceptions -fwasm-exceptions
                       "SHELL:-mllvm -wasm-use-legacy-eh=false")
set_target_properties(cxx_runtime PROPERTIES CXX_STANDARD 23)
target_include_directories(cxx_runtime PRIVATE ${ZIG_FOLDER}/lib/libcxx/src ${ZIG_FOLDER}/lib/libunwind/include)
target_compile_definitions(cxx_runtime PRIVATE
    _LIBCPP_BUILDING_LIBRARY _LIBCXXABI_BUILDING_LIBRARY _LIBCXXABI_HAS_NO_THREADS
    _LIBUNWIND_HIDE_SYMBOLS LIBCXX_BUILDING_LIBCXXABI LIBCXXABI_SILENT_TERMINATE)
target_sources(engine INTERFACE $<TARGET_OBJECTS:cxx_runtime>)
