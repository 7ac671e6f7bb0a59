//! What is known of integer values.
