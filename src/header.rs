//! C declarations of what a module exports.
