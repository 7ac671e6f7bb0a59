//! C, Rust and LLVM IR in; objects, assembly and headers out. These tests need clang, csmith, binutils, lld and gdb.

#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod csmith;
mod differential;
mod driver;
mod instructions;
mod libraries;
mod objects;
mod programs;
mod reading;
mod threads;
mod tools;
