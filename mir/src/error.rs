//! The one error type: what went wrong, and where in the input.

use std::fmt;

/// A position in the input, counted from 1. Line 0 means that there is none, as for code from the builder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub line: u32,
    /// In characters.
    pub column: u32,
}

impl Place {
    pub fn new(line: u32, column: u32) -> Self {
        Self { line, column }
    }

    pub fn is_known(self) -> bool {
        self.line != 0
    }
}

/// Why some input cannot be read, compiled or run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    message: String,
    place: Place,
    function: Option<String>,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { message: message.into(), place: Place::default(), function: None }))
    }

    /// Gives the error a place, unless it has one.
    pub fn at(mut self, place: Place) -> Self {
        if !self.0.place.is_known() {
            self.0.place = place;
        }
        self
    }

    /// Names the function at fault, unless one is named.
    pub fn in_function(mut self, name: &str) -> Self {
        self.0.function.get_or_insert_with(|| name.to_owned());
        self
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn place(&self) -> Place {
        self.0.place
    }

    pub fn function(&self) -> Option<&str> {
        self.0.function.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.place().is_known() {
            write!(out, "{}:{}: ", self.place().line, self.place().column)?;
        }
        if let Some(function) = self.function() {
            write!(out, "in function `{function}`: ")?;
        }
        out.write_str(self.message())
    }
}

/// Returns an [`Error`] with a formatted message; `at place,` before the message gives it a place.
#[macro_export]
macro_rules! bail {
    (at $place:expr, $($message:tt)+) => { return Err($crate::Error::new(format!($($message)+)).at($place)) };
    ($($message:tt)+) => { return Err($crate::Error::new(format!($($message)+))) };
}

/// [`bail!`]s unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($rest:tt)+) => { if !$condition { $crate::bail!($($rest)+) } };
}
