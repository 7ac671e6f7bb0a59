//! `flagmir tune`

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Args;
use flagmir::Error;
use flagmir::tune::{Progress, Tunings, tune};

use crate::arguments::{parse_argument, word_type};
use crate::compile::replace_file;
use crate::input::{Failure, Outcome, Source, file_failure};
use crate::options::Options;

#[derive(Args)]
pub struct Tune {
    #[command(flatten)]
    options: Options,
    function: String,
    /// As for `run`. In them, `n` stands for each length in turn, and `2n` for twice that: `[0;2n] [-1;n] n`.
    #[arg(allow_negative_numbers = true)]
    arguments: Vec<String>,
    /// The lengths whose times count, each as much as the others.
    #[arg(long, value_delimiter = ',', default_value = "4,7,16,33,100,1000")]
    lengths: Vec<u32>,
    /// The file to save to. What it has for other functions stays.
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

/// An argument with a length in place of `n`.
fn with_length(text: &str, n: u32) -> String {
    let (start, end) = (text.rfind(';').map_or(0, |at| at + 1), text.strip_suffix(']').unwrap_or(text).len());
    let times = text
        .get(start..end)
        .and_then(|count| count.trim().strip_suffix('n'))
        .and_then(|times| if times.is_empty() { Some(1) } else { times.parse().ok() });
    times.map_or_else(
        || text.to_owned(),
        |times: u32| format!("{}{}{}", &text[..start], u64::from(times) * u64::from(n), &text[end..]),
    )
}

impl Tune {
    pub fn execute(self) -> Outcome {
        let (job, name) = (self.options.load(Some("native"))?, &self.function);
        let mut tunings = Tunings::new(&job.compiler);
        if self.output.exists() {
            let source = Source::read(&self.output)?;
            let checked =
                Tunings::parse(&source.text).and_then(|saved| saved.apply(&mut job.compiler.clone()).map(|()| saved));
            tunings = checked.map_err(|error| source.explain(error))?;
        }
        let signature = &job
            .module
            .function(name)
            .ok_or_else(|| job.source.explain(Error::new(format!("there is no function `{name}`"))))?
            .signature;
        if self.arguments.len() != signature.params.len() {
            return Err(Failure(format!(
                "error: `{name}` has type {signature}, but got {} argument(s)",
                self.arguments.len()
            )));
        }
        let call = |&n: &u32| {
            let typed = self.arguments.iter().zip(signature.param_types());
            typed.map(|(text, ty)| parse_argument(&with_length(text, n), ty, word_type(&job.compiler))).collect()
        };
        let mut calls: Vec<Vec<_>> = self.lengths.iter().map(call).collect::<Result<_, _>>().map_err(Error::new)?;
        calls.dedup();
        let mut shown = String::new();
        let show = |Progress { done, total, best, speed }: Progress| {
            let line = format!("[{done}/{total}] {speed:.3}x with {best}");
            if std::io::stderr().is_terminal() {
                eprint!("\r\x1b[K{line}{}", if done == total { "\n" } else { "" });
            } else if std::mem::replace(&mut shown, best.to_owned()) != best || done == total {
                eprintln!("{line}");
            }
        };
        // SAFETY: the function is the user's own code, which they have asked to time with these arguments.
        let (tuning, _) = unsafe { tune(&job.compiler, &job.module, name, &calls, show) }
            .map_err(|error| job.source.explain(error))?;
        tunings.functions.insert(name.clone(), tuning);
        replace_file(&self.output, tunings.to_string().as_bytes()).map_err(|error| file_failure(&self.output, error))
    }
}
