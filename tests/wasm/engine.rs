//! wasmtime, through its Python package, and clang's own WebAssembly.

use std::cell::RefCell;
use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use flagmir::frontends::llvm::Driver;
use flagmir::{Error, Result};

thread_local! {
    /// It ends when its input is closed.
    static ENGINE: RefCell<Child> = {
        let mut python = Command::new(std::env::var_os("PYTHON").unwrap_or("python3".into()));
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wasm/engine.py"));
        python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("Python is installed").into()
    };
}

fn ask(command: String) -> Result<String> {
    let mut answer = String::new();
    ENGINE.with_borrow_mut(|engine| {
        // If this fails, there is no answer either.
        _ = writeln!(engine.stdin.as_ref().unwrap(), "{command}");
        BufReader::new(engine.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
    });
    match answer.trim_end_matches('\n').split_once(' ') {
        Some(("ok", answer)) => Ok(answer.to_owned()),
        Some((_, message)) => Err(Error::new(message)),
        None => Err(Error::new("the engine has stopped: it needs `pip install wasmtime`, and code that ends")),
    }
}

fn to_hex(bytes: &[u8]) -> String {
    let mut text = String::new();
    bytes.iter().for_each(|byte| write!(text, "{byte:02x}").unwrap());
    text
}

fn from_hex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

/// A validated and instantiated module.
pub struct Instance {
    name: u64,
    free: u64,
}

impl Instance {
    pub fn new(binary: &[u8]) -> Result<Self> {
        static NAMES: AtomicU64 = AtomicU64::new(0);
        let name = NAMES.fetch_add(1, Ordering::Relaxed);
        ask(format!("load {name} {}", to_hex(binary)))?;
        let mut instance = Self { name, free: 0 };
        instance.free = instance.address("__heap_base");
        Ok(instance)
    }

    /// The value of an exported global.
    pub fn address(&self, export: &str) -> u64 {
        ask(format!("address {} {export}", self.name)).unwrap().parse().unwrap()
    }

    /// Copies bytes to unused memory, and gives their address.
    pub fn allocate(&mut self, bytes: &[u8]) -> u64 {
        let address = self.free.next_multiple_of(64);
        self.free = address + bytes.len() as u64;
        ask(format!("write {} {address} {}", self.name, to_hex(bytes))).unwrap();
        address
    }

    pub fn read(&self, address: u64, length: usize) -> Vec<u8> {
        from_hex(&ask(format!("read {} {address} {length}", self.name)).unwrap())
    }

    /// Arguments and results are the bits of their values.
    pub fn timed_call(&self, export: &str, args: &[u64]) -> Result<(Duration, Vec<u64>)> {
        let args: String = args.iter().map(|arg| format!(" {arg}")).collect();
        let answer = ask(format!("call {} {export}{args}", self.name))?;
        let mut numbers = answer.split(' ').map(|number| number.parse().unwrap());
        Ok((Duration::from_nanos(numbers.next().unwrap()), numbers.collect()))
    }

    pub fn call(&self, export: &str, args: &[u64]) -> Result<Vec<u64>> {
        Ok(self.timed_call(export, args)?.1)
    }

    /// What `printf` has written.
    pub fn printed(&self) -> String {
        String::from_utf8(from_hex(&ask(format!("printed {}", self.name)).unwrap())).unwrap()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        _ = ask(format!("drop {}", self.name));
    }
}

/// The module that clang and its linker make of a C file, for `wasm` or `wasm32`.
pub fn built_by_clang(source: &Path, target: &str, flags: &[&str]) -> Vec<u8> {
    let (folder, clang) = (tempfile::TempDir::new().unwrap(), Driver::find_clang().unwrap());
    let (architecture, output) = (if target == "wasm" { "wasm64" } else { target }, folder.path().join("clang.wasm"));
    let resources = Command::new(&clang).arg("-print-resource-dir").output().unwrap().stdout;
    let runtime =
        format!("{}/lib/wasi/libclang_rt.builtins-{architecture}.a", str::from_utf8(&resources).unwrap().trim());
    let mut command = Command::new(clang);
    command.arg(format!("--target={architecture}")).args(["-w", "-nostdlib", "-mbulk-memory", "-ffp-contract=off"]);
    command.arg("-Wl,--no-entry,--export-all,--allow-undefined,-z,stack-size=1048576").args(flags);
    assert!(command.arg(source).arg(runtime).arg("-o").arg(&output).status().unwrap().success(), "{command:?} failed");
    std::fs::read(output).unwrap()
}
