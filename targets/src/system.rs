//! The operating system in a target's name, which decides conventions and file formats.

use flagmir_mir::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    /// Linux, the BSDs and bare metal.
    Elf,
    Apple,
    Windows,
}

impl System {
    pub const HOST: System = match () {
        _ if cfg!(windows) => System::Windows,
        _ if cfg!(target_vendor = "apple") => System::Apple,
        _ => System::Elf,
    };

    /// Reads what follows the architecture in a triple. Nothing means the host's system.
    pub fn named(rest: &str) -> Result<System> {
        let mentions = |words: &[&str]| rest.split('-').any(|part| words.iter().any(|word| part.starts_with(word)));
        Ok(match () {
            _ if rest.is_empty() => System::HOST,
            _ if rest.ends_with("32") && !rest.ends_with("mingw32") => {
                bail!("`{rest}` has 32-bit pointers, which this architecture lacks")
            }
            _ if mentions(&["windows", "mingw", "uefi"]) => System::Windows,
            _ if mentions(&["darwin", "macos", "ios"]) => System::Apple,
            _ if mentions(&["linux", "freebsd", "netbsd", "openbsd", "none", "elf"]) => System::Elf,
            _ => bail!(
                "`{rest}` names no known system, such as `unknown-linux-gnu`, `apple-darwin` or `pc-windows-msvc`"
            ),
        })
    }

    /// A target's full name.
    pub fn triple(self, architecture: &str, rest: &str) -> String {
        let usual = ["unknown-linux-gnu", "apple-darwin", "pc-windows-msvc"][self as usize];
        format!("{architecture}-{}", if rest.is_empty() { usual } else { rest })
    }
}
