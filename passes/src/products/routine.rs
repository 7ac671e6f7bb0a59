//! Brings the vector routine, which is written once as MIR, into a module.

use cranelift_entity::SecondaryMap;
use flagmir_mir::target::Target;
use flagmir_mir::{
    Data, Function, Item, Lane, Linkage, Op, Place, Result, Signature, Symbol, Type, VectorOp, bail, text,
};

use super::narrow;
use crate::{Context, portable};

const TEXT: &str = concat!(include_str!("digits.mir"), include_str!("splitting.mir"));
const DIGITS: Type = Type::Vector(Lane::I64, 8);
const BYTES: Type = Type::Vector(Lane::I8, 64);
const KARATSUBA_GAIN: u32 = 60;

/// The fewest limbs that the routine takes in a factor.
pub(super) const LEAST_LIMBS: i32 = 3;

/// How many rows a triangle may have. With fewer, taking it from a square does not pay.
pub(super) const TRIANGLE_ROWS: std::ops::RangeInclusive<i64> = 16..=511;

/// Whether the target has the routine's rarest operations, and so presumably the rest.
pub(super) fn is_supported(target: &dyn Target) -> bool {
    let needs = [(Op::MulAdd52Low, DIGITS), (Op::MulAdd52High, DIGITS), (Op::Permute, BYTES), (Op::MaskedStore, BYTES)];
    target.traits().pointer_bits == 64 && needs.into_iter().all(|(op, ty)| target.supports_vector(VectorOp::on(op, ty)))
}

/// `r, a, n, b, k, addend`
pub(super) fn signature() -> Signature {
    Signature::new(&[Type::Ptr, Type::Ptr, Type::I64, Type::Ptr, Type::I64, Type::I64], &[])
}

/// The constants that the text imports.
fn tables(karatsuba_gain: u32) -> [(&'static str, Vec<u8>); 5] {
    let first_byte = |digit: u8| digit * 13 / 2;
    let gather = |parity: u8| {
        let holder =
            |byte: u8| (parity..8).step_by(2).find(|&digit| (first_byte(digit)..first_byte(digit) + 7).contains(&byte));
        (0..64).map(|byte| holder(byte).map_or(7, |digit| 8 * digit + byte - first_byte(digit))).collect()
    };
    [
        ("spread", (0..64).map(|byte| first_byte(byte / 8) + byte % 8).collect()),
        ("gather_even", gather(0)),
        ("gather_odd", gather(1)),
        ("nibbles", (0..8u64).flat_map(|digit| (digit % 2 * 4).to_le_bytes()).collect()),
        // Below this, the middle term would not fit, nor the scratch space suffice.
        ("karatsuba_gain", u64::from(karatsuba_gain.max(4)).to_le_bytes().into()),
    ]
}

/// The entries that are called, but not defined yet. The first function that needs one tunes the routine.
#[derive(Default)]
pub(super) struct Wanted {
    product: Option<Symbol>,
    triangle: Option<Symbol>,
    karatsuba_gain: Option<u32>,
}

impl Wanted {
    pub fn entry(&mut self, is_triangle: bool, f: &Function, cx: &mut Context) -> Symbol {
        self.karatsuba_gain.get_or_insert(cx.tuning(f).karatsuba_gain.unwrap_or(KARATSUBA_GAIN));
        let (entry, name) = if is_triangle { (&mut self.triangle, "triangle") } else { (&mut self.product, "product") };
        *entry.get_or_insert_with(|| cx.symbols.fresh(name))
    }
}

/// Adds the routine's functions and tables as private symbols.
pub(super) fn define(functions: &mut Vec<Function>, wanted: Wanted, cx: &mut Context) -> Result<()> {
    let Some(karatsuba_gain) = wanted.karatsuba_gain else { return Ok(()) };
    let text = [TEXT, wanted.triangle.map_or("", |_| include_str!("triangle.mir"))].concat();
    let mut own = text::parse(&text, &|name, _| bail!("the routine names no target, not even `{name}`"))?;
    for (name, bytes) in tables(karatsuba_gain) {
        let symbol = own.symbols.declare(name);
        own.symbols.define_data(
            symbol,
            Linkage::Private,
            Data { items: vec![Item::Bytes(bytes)], align: 64, writable: false },
        );
    }
    if wanted.product.is_some() {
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
