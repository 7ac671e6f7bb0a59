//! Object files, and the frame of assembly text.
