//! Digits of pi by a spigot whose limb loops are all compiled, at run time, from the portable MIR in bench-kernels/.
//!
//! `cargo run --release --example pidigits -- 10000` prints them. With `--against-gmp`, it times the same spigot on GMP.

use flagmir::{Compiler, Jit};
use flagmir_testkit::limbs::{Entry, Kernel, entry};
use flagmir_testkit::timing::best_of;

/// `mul_1`, `addmul_1` and `submul_1`.
const KERNELS: [Kernel; 3] = [Kernel::Mul1, Kernel::AddMul1, Kernel::SubMul1];

/// Pi's remaining digits are those of some number from `low / scale` to `(low + width) / scale`.
struct Spigot {
    loops: [Entry; 3],
    /// `low`, `width` and `scale`, each of `length` limbs, the top one of which is kept zero.
    numbers: [Vec<u64>; 3],
    length: usize,
}

const LOW: usize = 0;
const WIDTH: usize = 1;
const SCALE: usize = 2;

impl Spigot {
    fn apply(&mut self, kernel: Kernel, to: usize, from: usize, factor: u64) {
        let function = self.loops[KERNELS.iter().position(|&known| known == kernel).expect("it is one of the three")];
        let [to, from] = [to, from].map(|number| self.numbers[number].as_mut_ptr().expose_provenance() as u64);
        // SAFETY: both numbers have that many limbs, and are the same or apart.
        unsafe { function(to, from, self.length as u64, factor, 0) };
    }

    fn make_room(&mut self) {
        if self.numbers.iter().any(|limbs| limbs[self.length - 1] != 0) {
            self.numbers.iter_mut().for_each(|limbs| limbs.push(0));
            self.length += 1;
        }
    }

    /// Narrows the interval by term `k` of the series.
    fn add_term(&mut self, k: u64) {
        self.apply(Kernel::Mul1, LOW, LOW, 2 * k + 1);
        self.apply(Kernel::AddMul1, LOW, WIDTH, k - 1);
        self.apply(Kernel::Mul1, WIDTH, WIDTH, k);
        self.apply(Kernel::Mul1, SCALE, SCALE, 2 * k + 1);
        self.make_room();
    }

    /// The next digit, if the top limbs show that the whole interval has it.
    fn take_digit(&mut self) -> Option<u8> {
        let top =
            |limbs: &Vec<u64>| u128::from(limbs[self.length - 2]) << 32 | u128::from(limbs[self.length - 3] >> 32);
        let [low, width, scale] = self.numbers.each_ref().map(top);
        let digit = Some(low / (scale + 1)).filter(|&digit| Some(digit) == (low + width + 2).checked_div(scale))? as u8;
        self.apply(Kernel::SubMul1, LOW, SCALE, digit.into());
        self.apply(Kernel::Mul1, LOW, LOW, 10);
        self.apply(Kernel::Mul1, WIDTH, WIDTH, 10);
        self.make_room();
        Some(digit)
    }
}

fn digits(loops: [Entry; 3], count: usize) -> String {
    let mut spigot = Spigot { loops, numbers: [3, 1, 1].map(|number| vec![0, number, 0]), length: 3 };
    let digits = (1..).filter_map(|k| {
        spigot.add_term(k);
        spigot.take_digit()
    });
    digits.take(count).map(|digit| char::from(b'0' + digit)).collect()
}

fn compile() -> flagmir::Result<(Jit, [Entry; 3])> {
    let jit = Compiler::host()?.jit(flagmir::parse(&KERNELS.map(Kernel::text).concat())?)?;
    // SAFETY: each function has its kernel's type, and the caller keeps the code.
    let loops = KERNELS.map(|kernel| unsafe { entry(jit.address(kernel.name()).expect("it is public")) });
    Ok((jit, loops))
}

fn main() -> flagmir::Result<()> {
    let count = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1000);
    let (_code, loops) = compile()?;
    if !std::env::args().any(|word| word == "--against-gmp") {
        println!("{}", digits(loops, count));
        return Ok(());
    }
    let gmp = KERNELS.map(Kernel::gmp);
    assert_eq!(digits(loops, count), digits(gmp, count));
    let times = best_of(7, &mut [&mut || drop(digits(loops, count)), &mut || drop(digits(gmp, count))]);
    println!(
        "{count} digits: flagmir {:.1?}, GMP {:.1?}: {:.2}x",
        times[0],
        times[1],
        times[1].as_secs_f64() / times[0].as_secs_f64()
    );
    Ok(())
}

#[test]
fn the_digits_are_pi() {
    let (_code, loops) = compile().unwrap();
    let ours = digits(loops, 2000);
    assert!(ours.starts_with("31415926535897932384626433832795028841971693993751"));
    assert_eq!(&ours[762..768], "999999");
    assert_eq!(ours, digits(KERNELS.map(Kernel::gmp), 2000));
}
