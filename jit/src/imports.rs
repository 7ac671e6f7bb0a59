//! The host's symbols that JIT code may use.

use std::sync::LazyLock;

use libloading::Library;
use rustc_hash::FxHashMap;

/// Addresses for a module's imports. A name that is not defined here is looked up in the process and its C libraries.
#[derive(Clone, Debug, Default)]
pub struct Imports(FxHashMap<String, usize>);

static LIBRARIES: LazyLock<Vec<Library>> = LazyLock::new(|| {
    #[cfg(unix)]
    let (process, names) = (Some(libloading::os::unix::Library::this().into()), ["libm.so.6", "libgcc_s.so.1"]);
    #[cfg(windows)]
    let (process, names) = (libloading::os::windows::Library::this().ok().map(Into::into), ["ucrtbase.dll"]);
    // SAFETY: these are the system's own C libraries, whose initialisers are safe to run at any time.
    process.into_iter().chain(names.into_iter().filter_map(|name| unsafe { Library::new(name) }.ok())).collect()
});

impl Imports {
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a name the address of an `extern "C"` function or of data.
    pub fn define(&mut self, name: &str, address: *const ()) -> &mut Self {
        self.0.insert(name.to_owned(), address.expose_provenance());
        self
    }

    pub(crate) fn find(&self, name: &str) -> Option<u64> {
        let in_library = |library: &Library| {
            // SAFETY: the symbol is read only as an address, and the library is never unloaded.
            unsafe { library.get::<*const u8>(name.as_bytes()) }.ok().map(|symbol| symbol.expose_provenance())
        };
        self.0.get(name).copied().or_else(|| LIBRARIES.iter().find_map(in_library)).map(|address| address as u64)
    }
}
