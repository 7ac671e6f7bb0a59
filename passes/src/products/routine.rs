//! Brings the routine, which is written once as MIR, into a module.

use cranelift_entity::SecondaryMap;
use flagmir_mir::target::Target;
use flagmir_mir::{
    Data, Function, Item, Lane, Linkage, Op, Place, Result, Signature, Symbol, Type, VectorOp, bail, text,
};

use super::narrow;
use crate::{Context, portable};

const DIGITS: Type = Type::Vector(Lane::I64, 8);
const BYTES: Type = Type::Vector(Lane::I8, 64);

/// How many rows a triangle may have. With fewer, taking it from a square does not pay.
pub(super) const TRIANGLE_ROWS: std::ops::RangeInclusive<i64> = 16..=511;

/// How the routine multiplies, below Karatsuba's steps.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    /// In vectors of 52-bit digits.
    Digits,
    /// As the nest does, so that only Karatsuba's steps gain.
    Limbs,
}

impl Method {
    pub fn of(target: &dyn Target) -> Option<Self> {
        // A target with these, the rarest operations, presumably has the rest.
        let needs =
            [(Op::MulAdd52Low, DIGITS), (Op::MulAdd52High, DIGITS), (Op::Permute, BYTES), (Op::MaskedStore, BYTES)];
        let has_digits = needs.into_iter().all(|(op, ty)| target.supports_vector(VectorOp::on(op, ty)));
        let method = if has_digits { Method::Digits } else { Method::Limbs };
        (target.traits().pointer_bits == 64 && target.machine().is_some()).then_some(method)
    }

    /// The fewest limbs that the routine takes in a factor.
    pub fn least_limbs(self) -> i64 {
        if self == Method::Digits { narrow::LEAST_LIMBS.into() } else { 28 }
    }

    fn karatsuba_gain(self) -> u32 {
        if self == Method::Digits { 60 } else { 14 }
    }
}

/// `r, a, n, b, k, addend`
pub(super) fn signature() -> Signature {
    Signature::new(&[Type::Ptr, Type::Ptr, Type::I64, Type::Ptr, Type::I64, Type::I64], &[])
}

/// The constants that digits.mir imports.
fn digit_tables() -> Vec<(&'static str, Vec<u8>)> {
    let first_byte = |digit: u8| digit * 13 / 2;
    let gather = |parity: u8| {
        let holder =
            |byte: u8| (parity..8).step_by(2).find(|&digit| (first_byte(digit)..first_byte(digit) + 7).contains(&byte));
        (0..64).map(|byte| holder(byte).map_or(7, |digit| 8 * digit + byte - first_byte(digit))).collect()
    };
    vec![
        ("spread", (0..64).map(|byte| first_byte(byte / 8) + byte % 8).collect()),
        ("gather_even", gather(0)),
        ("gather_odd", gather(1)),
        ("nibbles", (0..8u64).flat_map(|digit| (digit % 2 * 4).to_le_bytes()).collect()),
    ]
}

/// The entries that are called, but not defined yet. The first function that needs one tunes the routine.
pub(super) struct Wanted {
    pub method: Method,
    product: Option<Symbol>,
    triangle: Option<Symbol>,
    karatsuba_gain: Option<u32>,
}

impl Wanted {
    pub fn new(method: Method) -> Self {
        Self { method, product: None, triangle: None, karatsuba_gain: None }
    }

    pub fn entry(&mut self, is_triangle: bool, f: &Function, cx: &mut Context) -> Symbol {
        self.karatsuba_gain.get_or_insert(cx.tuning(f).karatsuba_gain.unwrap_or(self.method.karatsuba_gain()));
        let (entry, name) = if is_triangle { (&mut self.triangle, "triangle") } else { (&mut self.product, "product") };
        *entry.get_or_insert_with(|| cx.symbols.fresh(name))
    }
}

/// Adds the routine's functions and tables as private symbols.
pub(super) fn define(functions: &mut Vec<Function>, wanted: Wanted, cx: &mut Context) -> Result<()> {
    let Some(karatsuba_gain) = wanted.karatsuba_gain else { return Ok(()) };
    let in_digits = wanted.method == Method::Digits;
    let (whole, mut tables) =
        if in_digits { (include_str!("digits.mir"), digit_tables()) } else { (include_str!("limbs.mir"), Vec::new()) };
    // Below 4, the middle term would not fit, nor the scratch space suffice. A square has half the blocks of digits.
    let gains = [1, 1 + u64::from(in_digits)].map(|times| (times * u64::from(karatsuba_gain.max(4))).to_le_bytes());
    tables.push(("karatsuba_gain", gains.concat()));
    let text =
        [whole, include_str!("splitting.mir"), wanted.triangle.map_or("", |_| include_str!("triangle.mir"))].concat();
    let mut own = text::parse(&text, &|name, _| bail!("the routine names no target, not even `{name}`"))?;
    for (name, bytes) in tables {
        let symbol = own.symbols.declare(name);
        own.symbols.define_data(
            symbol,
            Linkage::Private,
            Data { items: vec![Item::Bytes(bytes)], align: 64, writable: false },
        );
    }
    if !in_digits {
        let entry = own.symbols.declare("any_length");
        own.symbols[entry].linkage = Linkage::Public;
    } else if wanted.product.is_some() {
        narrow::define_entry(&mut own)?;
    }
    let mut inside = Context { symbols: &mut own.symbols, remarks: &mut Vec::new(), flow: &mut None, ..*cx };
    portable::inline(&mut own.functions, &mut inside)?;
    for f in &mut own.functions {
        for pass in [portable::simplify, portable::shape_loops, portable::hoist, portable::simplify] {
            pass(f, &mut inside)?;
            f.apply_replacements();
        }
    }

    let mut renamed = SecondaryMap::with_default(wanted.product.or(wanted.triangle).expect("an entry is wanted"));
    for (symbol, data) in own.symbols.iter().filter(|(_, data)| data.linkage != Linkage::Import) {
        match wanted.triangle.filter(|_| data.name() == "triangle") {
            Some(entry) => renamed[symbol] = entry,
            None if data.linkage == Linkage::Private => {
                renamed[symbol] = cx.symbols.fresh(&format!("product.{}", data.name()))
            }
            None => {}
        }
        (cx.symbols[renamed[symbol]].linkage, cx.symbols[renamed[symbol]].data) = (Linkage::Private, data.data.clone());
    }
    for mut f in own.functions {
        f.renumber_symbols(|symbol| renamed[symbol]);
        // The text's lines mean nothing in the user's file.
        (f.symbol, f.place) = (renamed[f.symbol], Place::default());
        f.insts.values_mut().for_each(|inst| inst.place = Place::default());
        functions.push(f);
    }
    Ok(())
}
