//! The `target datalayout` string: the width of pointers and the alignment of each type.

use flagmir_mir::{Result, bail, ensure};

/// Alignments in bytes, by width in bits, in rising order of width.
#[derive(Clone)]
struct Alignments(Vec<(u64, u64)>);

impl Alignments {
    fn set(&mut self, bits: u64, align: u64) {
        match self.0.binary_search_by_key(&bits, |entry| entry.0) {
            Ok(at) => self.0[at].1 = align,
            Err(at) => self.0.insert(at, (bits, align)),
        }
    }

    fn exact_or_natural(&self, bits: u64) -> u64 {
        let given = self.0.iter().find(|entry| entry.0 == bits);
        given.map_or(bits.div_ceil(8).next_power_of_two(), |entry| entry.1)
    }
}

#[derive(Clone)]
pub(super) struct Layout {
    pub pointer_bits: u16,
    pub pointer_align: u64,
    pub least_struct_align: u64,
    /// The address space of functions, which we treat as one with that of data.
    pub program_space: u32,
    /// Whether the object format puts an underscore before each name.
    pub prefixes_names: bool,
    integers: Alignments,
    floats: Alignments,
    vectors: Alignments,
}

impl Layout {
    /// For text that has no layout: 64-bit pointers, and natural alignment.
    pub const USUAL: &str = "e-i64:64-i128:128";

    pub fn parse(text: &str) -> Result<Self> {
        let mut layout = Self {
            pointer_bits: 64,
            pointer_align: 8,
            least_struct_align: 1,
            program_space: 0,
            prefixes_names: false,
            integers: Alignments(vec![(8, 1), (16, 2), (32, 4), (64, 4)]),
            floats: Alignments(Vec::new()),
            vectors: Alignments(Vec::new()),
        };
        for entry in text.split('-') {
            let Some((letter, rest)) = entry.split_at_checked(1) else { continue };
            let number = |index: usize| match rest.split(':').nth(index) {
                Some("") => Ok(0),
                Some(digits) if let Ok(number) = digits.parse::<u16>() => Ok(u64::from(number)),
                _ => bail!("`{entry}` in the data layout is malformed"),
            };
            let align = |index| number(index).map(|bits| (bits / 8).next_power_of_two());
            match letter {
                "E" => bail!("a big-endian data layout is not supported"),
                "p" if number(0).ok() == Some(0) => {
                    let bits = number(1)?;
                    ensure!(matches!(bits, 16 | 32 | 64), "pointers of {bits} bits are not supported");
                    (layout.pointer_bits, layout.pointer_align) = (bits as u16, align(2)?);
                }
                "i" => layout.integers.set(number(0)?, align(1)?),
                "f" => layout.floats.set(number(0)?, align(1)?),
                "v" => layout.vectors.set(number(0)?, align(1)?),
                "a" => layout.least_struct_align = align(1)?,
                "P" => layout.program_space = number(0)? as u32,
                "m" => layout.prefixes_names = matches!(rest, ":o" | ":x"),
                _ => {}
            }
        }
        Ok(layout)
    }

    /// That of the next wider integer that the layout lists, or else of the widest.
    pub fn integer_align(&self, bits: u64) -> u64 {
        let listed = &self.integers.0;
        listed.iter().find(|entry| entry.0 >= bits).unwrap_or(&listed[listed.len() - 1]).1
    }

    pub fn float_align(&self, bits: u64) -> u64 {
        self.floats.exact_or_natural(bits)
    }

    pub fn vector_align(&self, bits: u64) -> u64 {
        self.vectors.exact_or_natural(bits)
    }
}
