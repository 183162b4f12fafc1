"""Compiles kernels, caches their machine code, and loads it without Numba.

Numba's own cache costs a third of a second and 100 MB in every process. Here Numba only produces
an object file, once. Each module imports only from those listed after it:

    kernel       the `@Kernel` decorator, which combines the steps below
    compiler     compiles a kernel and its entry point to an object file
    ir_compiler  translates a function to LLVM IR, with Numba
    lowering     implements the operations of `simd` as LLVM instructions
    cache        stores object files on disk
    loader       loads an object file, directly on Linux x86-64 and with llvmlite elsewhere
    signature    a kernel's parameter types and calling convention
"""
