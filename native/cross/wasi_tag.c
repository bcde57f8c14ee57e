/* The tag that C++ exceptions are thrown with, which LLVM leaves for the runtime to define. */
__asm__(".globl __cpp_exception\n.tagtype __cpp_exception i32\n__cpp_exception:\n");
