//! Runs Z80 code on an emulator.
