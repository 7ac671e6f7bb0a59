//! GMP 6.3, configured for this CPU and built once. Distributions' builds are slower, so a win against one is false.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use libloading::Library;

use crate::crates::gmp as source;
use crate::outside::{cached, run};

/// GMP takes a CPU newer than itself for a plain x86-64, so then the newest that it knows of that maker is named.
fn configuration() -> String {
    let guess = run(Command::new("sh").arg(source().join("config.guess"))).trim().to_owned();
    let cpu = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    match guess.strip_prefix("x86_64-").filter(|_| cpu.contains(" adx ")) {
        Some(system) => format!("{}-{system}", if cpu.contains("AuthenticAMD") { "zen3" } else { "skylake" }),
        None => guess,
    }
}

/// The build folder, with `gmp.h`, `.libs/libgmp.a` and `.libs/libgmp.so` in it.
pub fn build() -> PathBuf {
    cached("gmp", |folder| {
        let build = format!("--build={}", configuration());
        run(Command::new("sh").arg(source().join("configure")).args([&build, "--with-pic"]).current_dir(folder));
        let jobs = std::thread::available_parallelism().map_or(1, usize::from);
        run(Command::new("make").arg(format!("-j{jobs}")).current_dir(folder));
    })
}

/// The address of a function such as `mpn_add_n`.
pub fn function(name: &str) -> *const u8 {
    // SAFETY: GMP has no initialisers.
    static GMP: LazyLock<Library> =
        LazyLock::new(|| unsafe { Library::new(build().join(".libs/libgmp.so")) }.expect("GMP was built"));
    address_in(&GMP, &format!("__g{name}"))
}

/// The address of a symbol, valid while its library is loaded.
pub fn address_in(library: &Library, name: &str) -> *const u8 {
    // SAFETY: the symbol is read only as an address.
    *unsafe { library.get::<*const u8>(name.as_bytes()) }.unwrap_or_else(|error| panic!("{error}"))
}
