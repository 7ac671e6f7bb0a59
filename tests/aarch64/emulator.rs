//! Runs images from the JIT's linker in one long-lived process under qemu.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::process::{Child, Stdio};

use flagmir::{Compiler, Error, Imports, Jit, Module, Result};
use flagmir_testkit::outside::run;
use flagmir_testkit::random::{ENTRY, interpret};
use tempfile::TempDir;

use crate::LINUX;
use crate::tools::{clang, program, qemu};

/// Where `loader.c` puts an image, and the page of data that lies between two guard pages.
pub const CODE: u64 = 0x2_0000_0000;
pub const DATA: u64 = 0x1_0000_0000;
pub const PAGE: usize = 4096;

pub struct Emulator {
    process: Child,
    folder: TempDir,
    imports: Imports,
    exports: BTreeMap<String, u64>,
}

fn start(folder: &TempDir, imports: &mut Imports) -> Child {
    let mut command = qemu(&folder.path().join("loader"));
    // A crash may leave a core file.
    command.current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut process = command.spawn().expect("qemu-aarch64 is installed");
    for name in ["memcpy", "memmove", "memset"] {
        let mut address = [0; 8];
        process.stdout.as_mut().unwrap().read_exact(&mut address).expect("the loader starts");
        imports.define(name, std::ptr::without_provenance(usize::from_le_bytes(address)));
    }
    process
}

impl Emulator {
    pub fn new() -> Self {
        let (folder, mut imports) = (TempDir::new().unwrap(), Imports::new());
        let mut build = clang(LINUX);
        run(build.args(["-static", "-fuse-ld=lld", "-o"]).arg(folder.path().join("loader")).arg(program("loader.c")));
        Self { process: start(&folder, &mut imports), folder, imports, exports: BTreeMap::new() }
    }

    fn send(&mut self, numbers: &[u64], bytes: &[u8]) {
        let message: Vec<u8> = numbers.iter().flat_map(|number| number.to_le_bytes()).chain(bytes.to_vec()).collect();
        self.process.stdin.as_mut().unwrap().write_all(&message).expect("the loader is running");
    }

    pub fn load_image(&mut self, bytes: &[u8], exports: BTreeMap<String, u64>) {
        self.send(&[0, bytes.len() as u64], bytes);
        self.exports = exports;
    }

    pub fn load(&mut self, compiler: &Compiler, mut module: Module) -> Result<()> {
        compiler.run(&mut module)?;
        let (bytes, exports) = Jit::image(&module, &self.imports, CODE)?;
        self.load_image(&bytes, exports);
        Ok(())
    }

    /// Calls a function with `data` at the start of the data page. After a crash, nothing is loaded.
    pub fn call(&mut self, name: &str, arguments: &[u64], data: &mut [u8]) -> Result<u64> {
        let (mut request, mut page) = ([0; 10], [0; 8 + PAGE]);
        (request[0], request[1]) = (1, self.exports[name]);
        request[2..][..arguments.len()].copy_from_slice(arguments);
        page[..data.len()].copy_from_slice(data);
        self.send(&request, &page[..PAGE]);
        if self.process.stdout.as_mut().unwrap().read_exact(&mut page).is_err() {
            let status = self.process.wait().unwrap();
            self.process = start(&self.folder, &mut self.imports);
            return Err(Error::new(format!("the code crashed: {status}")));
        }
        data.copy_from_slice(&page[8..][..data.len()]);
        Ok(u64::from_le_bytes(*page.first_chunk().unwrap()))
    }

    /// Compiles and runs a program in the shape of the random ones.
    pub fn run(&mut self, compiler: &Compiler, module: Module, buffer: &mut [u8]) -> Result<()> {
        self.load(compiler, module)?;
        self.call(ENTRY, &[DATA], buffer).map(drop)
    }

    /// Checks that such a program leaves what the interpreter leaves.
    #[track_caller]
    pub fn check(&mut self, compiler: &Compiler, module: &Module, input: &[u8]) {
        let (mut expected, mut actual) = (input.to_vec(), input.to_vec());
        interpret(module, &mut expected).unwrap_or_else(|error| panic!("{error}\n{module}"));
        self.run(compiler, module.clone(), &mut actual).unwrap_or_else(|error| panic!("{error}\n{module}"));
        assert!(actual == expected, "the results differ:\n{module}");
    }
}

impl Drop for Emulator {
    /// The loader ends with its input.
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
