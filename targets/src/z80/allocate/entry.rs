//! The ways to start a function. Arguments on the stack can stay there, but popping them is often much cheaper than a
//! frame pointer.

use flagmir_mir::Block;
use rustc_hash::FxHashMap;

use super::lower::halves;
use super::program::{Byte, Program};
use super::state::{DEEPEST, Event, Search, State, both};
use crate::z80::abi::{Contract, Place};
use crate::z80::registers::*;
use crate::z80::step::Step;
use crate::z80::table::Key;

/// Each byte of the arguments on the stack, with its offset.
pub fn stack_bytes(program: &Program, contract: &Contract) -> Vec<(Byte, u16)> {
    let placed = program.params.iter().zip(&contract.params);
    let on_stack =
        placed.filter_map(
            |(bytes, place)| if let Place::Stack(offset) = *place { Some((bytes, offset as u16)) } else { None },
        );
    on_stack.flat_map(|(bytes, offset)| bytes.iter().copied().zip(offset..)).collect()
}

/// Each byte of the arguments in registers, with its cell.
pub fn register_bytes(program: &Program, contract: &Contract) -> FxHashMap<Byte, usize> {
    let placed = program.params.iter().zip(&contract.params);
    let in_registers =
        placed.filter_map(|(bytes, place)| if let Place::Reg(reg) = *place { Some((bytes, reg)) } else { None });
    in_registers.flat_map(|(bytes, reg)| bytes.iter().copied().zip(halves(reg))).collect()
}

/// One pop: a word, or a lone byte as the high half.
#[derive(Clone, Copy)]
struct Pop {
    word: [Byte; 2],
    size: u16,
}

impl Search<'_> {
    pub fn entries(&mut self, entry: Block, contract: &Contract, has_frame: bool) -> Vec<State> {
        let (program, mut plain) = (self.program, State { ceiling: DEEPEST, has_frame, ..State::default() });
        (self.weight, self.flags) = (1.0, Default::default());
        let live = |byte: Byte| if program.blocks[entry].is_live(byte) { byte } else { Byte::NONE };
        register_bytes(program, contract)
            .into_iter()
            .for_each(|(byte, cell)| plain.contents.set(cell, live(byte), false));
        self.note(&mut plain, Event::Enter(entry));
        let mut pops: Vec<Pop> = Vec::new();
        // What is passed by value stays, because the function has its address.
        let is_plain = program.params.iter().all(|bytes| !bytes.is_empty());
        for (bytes, _) in program
            .params
            .iter()
            .zip(&contract.params)
            .filter(|(_, place)| is_plain && matches!(place, Place::Stack(_)))
        {
            match (&bytes[..], pops.last_mut()) {
                (&[high], Some(last @ Pop { size: 1, .. })) => {
                    *last = Pop { word: [last.word[1], live(high)], size: 2 }
                }
                (&[byte], _) => pops.push(Pop { word: [Byte::NONE, live(byte)], size: 1 }),
                _ => pops.push(Pop { word: [live(bytes[0]), live(bytes[1])], size: 2 }),
            }
        }
        // The prologue has yet to save IX.
        let free = Self::whole(self.vacant(&plain) & !cell(IX) | cell(F));
        let mut orders: Vec<Vec<usize>> = each(free).map(|holder| vec![holder]).collect();
        let mut states = vec![self.start(plain, contract, &[], &[])];
        for pop in pops.iter().take(4) {
            let usable = if pop.word[0] == Byte::NONE { free } else { free & !cell(A) };
            let longer = |order: &Vec<usize>| {
                each(usable)
                    .filter(|pair| !order.contains(pair))
                    .map(|pair| [&order[..], &[pair]].concat())
                    .collect::<Vec<_>>()
            };
            orders = orders.iter().flat_map(longer).collect();
            states.extend(orders.iter().map(|order| self.start(plain, contract, &pops, order)).collect::<Vec<_>>());
        }
        states
    }

    /// `order` has the pair for the return address, and then one for each pop.
    fn start(&mut self, mut s: State, contract: &Contract, pops: &[Pop], order: &[usize]) -> State {
        let mut popped = 0;
        if let Some((&holder, pairs)) = order.split_first() {
            self.emit(&mut s, Step::pop(pair_of(holder)));
            for (pop, &pair) in pops.iter().zip(pairs) {
                let steps = [(pop.size == 1).then(|| Step::bare(Key::DecSp)), Some(Step::pop(pair_of(pair)))];
                steps.into_iter().flatten().for_each(|step| self.emit(&mut s, step));
                each(both(pair))
                    .zip([pop.word[1], pop.word[0]])
                    .for_each(|(cell, byte)| s.contents.set(cell, byte, !contract.callee_pops));
                popped += if contract.callee_pops { pop.size } else { 0 };
            }
            for (pop, &pair) in pops.iter().zip(pairs).rev().filter(|_| !contract.callee_pops) {
                let steps = [Some(Step::push(pair_of(pair))), (pop.size == 1).then(|| Step::bare(Key::IncSp))];
                steps.into_iter().flatten().for_each(|step| self.emit(&mut s, step));
            }
            self.emit(&mut s, Step::push(pair_of(holder)));
        }
        let left = if contract.callee_pops { contract.stack_bytes - u32::from(popped) } else { 0 };
        if left > 0 {
            s.cost += self.prices.of((1 + left.div_ceil(2), 4 + 5 * left));
        }
        let in_use = s.contents.computed();
        self.note(&mut s, Event::Start(popped, in_use));
        s
    }
}
