//! Replaces a counted loop that only copies bytes upwards, or only fills them, by LDIR or a routine.
//!
//! LDIR moves a byte at a time, so it means the same as the loop even where the two ranges overlap. No portable operation
//! does, which is why this waits until `close-loops` has made the count.

use flagmir_mir::analysis::{Flow, UseCounts};
use flagmir_mir::target::Meaning;
use flagmir_mir::{Block, Emit, Function, Inst, IntCond, Sequence, Type, Value};

use crate::z80::meaning::{self, instruction, make};
use crate::z80::step::key_of;
use crate::z80::table::{Key, Shape};

/// A header parameter, and its next value.
#[derive(Clone, Copy)]
struct Stepped {
    param: Value,
    next: Value,
}

struct Loop {
    count: Stepped,
    to: Stepped,
    /// Where the bytes come from, or else the byte that fills.
    from: Result<Stepped, Value>,
    exit: usize,
}

pub fn replace_loops(f: &mut Function) {
    let (flow, uses) = (Flow::new(f), UseCounts::new(f));
    for this in flow.loops() {
        let header = flow[this].header;
        let [_, latch] = flow[this].blocks[..] else { continue };
        let Some(found) = recognise(f, &uses, header, latch) else { continue };
        let (jump, exit) = (f.terminator(header), f[header].edges[found.exit].clone());
        let mut out = Sequence::new(f, f[jump].place);
        let (mut count, zero) = (found.count.param, out.int(out.f.ty(found.count.next), 0));
        if out.f.ty(count).bits(16) == 8 {
            // Zero stands for 256.
            let (less, none, one) = (make(&mut out, Key::Dec, &[count]), out.int(Type::I8, 0), out.int(Type::I16, 1));
            let word = make(&mut out, Key::Pair, &[less, none]);
            count = make(&mut out, Key::Step, &[word, one]);
        }
        let (key, args, ends) = match found.from {
            Ok(from) => (
                if out.f.is_small { Key::Ldir } else { Key::Copy },
                [from.param, found.to.param, count],
                vec![from.next, found.to.next],
            ),
            Err(byte) => (Key::FillOn, [found.to.param, byte, count], vec![found.to.next]),
        };
        let inst = out.emit(instruction(key, &args), &[Type::I16; 2][..ends.len()]);
        let insts = [out.insts, vec![jump]].concat();
        f[header].insts = insts;
        ends.into_iter()
            .zip(f[inst].results.clone())
            .chain([(found.count.next, zero)])
            .for_each(|(old, new)| f.replace(old, new));
        f.set_jump(header, exit);
    }
    f.apply_replacements();
}

fn recognise(f: &Function, uses: &UseCounts, header: Block, latch: Block) -> Option<Loop> {
    let (params, [back]) = (&f[header].params, &f[latch].edges[..]) else { return None };
    let stepped = |param: Value, step: i64, wanted_uses: u32| {
        let next = back.args[params.iter().position(|&own| own == param)?];
        let meaning = meaning::of(f, f.producer(next)?)?;
        (matches!(meaning, Meaning::Step { from, by, .. } if (from, by) == (param, step))
            && uses.of(param) == wanted_uses)
            .then_some(Stepped { param, next })
    };
    let Meaning::Branch { cond, a: left, b: None, .. } = meaning::of(f, f.terminator(header))? else { return None };
    let exit = usize::from(cond == IntCond::Ne);
    let count = stepped(params[back.args.iter().position(|&arg| arg == left)?], -1, 1)?;
    let find = |wanted| {
        f[header]
            .insts
            .iter()
            .copied()
            .find(|&inst| key_of(f, inst) == Some(wanted) && !f[inst].volatile && f[inst].offset == 0)
    };
    let store = find((Key::Store, Shape::Register))?;
    let (byte, to) = (f.arg(store, 0), stepped(f.arg(store, 1), 1, 2)?);
    let from = match find((Key::Ld, Shape::Memory)) {
        Some(load) if f.result(load) == byte && uses.of(byte) == 1 => Ok(stepped(f.arg(load, 0), 1, 2)?),
        None if !params.contains(&byte)
            && !f[header].insts.iter().any(|&inst| f.producer(byte) == Some(inst))
            && !f.is_small =>
        {
            Err(byte)
        }
        _ => return None,
    };
    // The steps, the accesses, the test and the branch, and no flag that outlives them.
    let pointers = 1 + usize::from(from.is_ok());
    let is_plain = |&inst: &Inst| {
        f[inst].results.len() <= 1
            && f[inst].results.iter().all(|&result| f.ty(result).unit().is_none() || uses.of(result) == 1)
    };
    let is_all = params.len() == 1 + pointers && f[header].insts.len() == 3 + 2 * pointers && f[latch].insts.len() == 1;
    (is_all && f[header].edges[1 - exit].to == latch && f[header].insts.iter().all(is_plain)).then_some(Loop {
        count,
        to,
        from,
        exit,
    })
}
