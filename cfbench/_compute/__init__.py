"""Numerical primitives: JIT compilation, SIMD vectors, selection and linear algebra."""
