//! Reads an input file, and reports errors with their place in it.

use std::io::{IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use flagmir::{Error, Place};

/// A message for the user, ready to print.
pub struct Failure(pub String);

pub type Outcome<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(format!("error: {error}"))
    }
}

pub fn file_failure(path: &Path, error: impl std::fmt::Display) -> Failure {
    Failure(format!("error: {}: {error}", path.display()))
}

/// In lower case, and empty if there is none.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// Writes to standard output. A reader that has stopped listening is no error.
pub fn print(bytes: &[u8]) -> Outcome {
    let mut out = std::io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(file_failure("standard output".as_ref(), error))
        }
        _ => Ok(()),
    }
}

/// The text that places refer to.
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Outcome<Self> {
        let mut bytes = Vec::new();
        let read =
            if path == "-" { std::io::stdin().read_to_end(&mut bytes).map(|_| bytes) } else { std::fs::read(path) };
        let text = String::from_utf8(read.map_err(|error| file_failure(path, error))?).map_err(|error| {
            let valid = String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
            let (line, column) =
                (valid.split('\n').count(), valid.rsplit('\n').next().map_or(0, |last| last.chars().count()) + 1);
            Failure(format!("error: {}:{line}:{column}: the file is not UTF-8", path.display()))
        })?;
        Ok(Self { path: path.to_owned(), text })
    }

    pub fn name_of(&self, place: Place) -> String {
        match place.is_known() {
            true => format!("{}:{}:{}", self.path.display(), place.line, place.column),
            false => self.path.display().to_string(),
        }
    }

    pub fn explain(&self, error: Error) -> Failure {
        const LONGEST_SHOWN: usize = 1000;
        let place = error.place();
        let message = error
            .function()
            .map_or_else(|| error.message().to_owned(), |name| format!("in function `{name}`: {}", error.message()));
        let text = flagmir::mir::text::plain(&self.text);
        let line = text.lines().nth((place.line as usize).wrapping_sub(1));
        let Some(line) = line.filter(|line| line.len() <= LONGEST_SHOWN) else {
            return Failure(format!("error: {}: {message}", self.name_of(place)));
        };
        let start = line.char_indices().nth((place.column as usize).saturating_sub(1)).map_or(line.len(), |(at, _)| at);
        let end = line[start..].find([' ', '\t', ',', '(', ')']).map_or(line.len(), |length| start + length);
        let snippet = Snippet::source(line).line_start(place.line as usize).path(self.path.display().to_string());
        let report =
            Level::ERROR.primary_title(message).element(snippet.annotation(AnnotationKind::Primary.span(start..end)));
        let renderer = if std::io::stderr().is_terminal() { Renderer::styled() } else { Renderer::plain() };
        Failure(renderer.render(&[report]))
    }
}
