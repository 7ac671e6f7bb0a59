//! Proves an allocation right, knowing nothing of how it was found.
//!
//! It runs the final instructions on symbols: each byte register and each byte of the stack holds a set of facts, and
//! moves, exchanges, pushes and steps act on those as the machine would. Every instruction must then find the bytes that
//! its form names, on every path, and every return the caller's stack, return address and IX.

use std::collections::BTreeMap;

use cranelift_entity::SecondaryMap;
use flagmir_mir::analysis::Flow;
use flagmir_mir::target::Reg;
use flagmir_mir::{Block, Error, Function, Result};
use smallvec::{SmallVec, smallvec};

use super::entry::{register_bytes, stack_bytes};
use super::frame::{Code, Line};
use super::lower::halves;
use super::program::{Arg, Byte, Form, Program, Role, Word, word_number};
use crate::z80::abi::Contract;
use crate::z80::registers::*;
use crate::z80::step::{Area, Operand, Step};
use crate::z80::table::Key;

/// What a byte of the machine is known to equal. The last field of most is 0 for a word's low half, and 1 for its high.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fact {
    Is(Byte),
    /// Half of the word plus a distance that is not zero.
    Stepped(Word, i16, usize),
    /// Half of SP at the function's entry plus a distance.
    Stack(i32, usize),
    ReturnAddress(usize),
    CallersIx(usize),
}

type Facts = SmallVec<[Fact; 2]>;

#[derive(Clone, Default, PartialEq)]
struct Machine {
    registers: [Facts; 12],
    alternates: [Facts; 6],
    /// By distance from SP at the function's entry.
    memory: BTreeMap<i32, Facts>,
    sp: i32,
}

fn stepped(word: Word, by: i16, half: usize) -> Fact {
    if by == 0 { Fact::Is(word[half]) } else { Fact::Stepped(word, by, half) }
}

struct Checker<'a> {
    program: &'a Program,
    code: &'a Code<'a>,
    /// Where SP must be after a return.
    final_sp: i32,
    machine: Machine,
}

pub fn check(f: &Function, flow: &Flow, program: &Program, code: &Code, contract: &Contract) -> Result<()> {
    let mut start = Machine::default();
    register_bytes(program, contract).into_iter().for_each(|(byte, cell)| start.registers[cell].push(Fact::Is(byte)));
    start.memory.extend(
        stack_bytes(program, contract).into_iter().map(|(byte, at)| (2 + i32::from(at), smallvec![Fact::Is(byte)])),
    );
    for (half, cell) in halves(IX).into_iter().enumerate() {
        start.memory.insert(half as i32, smallvec![Fact::ReturnAddress(half)]);
        start.registers[cell].push(Fact::CallersIx(half));
    }
    let final_sp = 2 + if contract.callee_pops { contract.stack_bytes as i32 } else { 0 };
    let mut on_entry = SecondaryMap::<Block, Option<Machine>>::new();
    on_entry[f.entry()] = Some(start);
    // Knowledge only shrinks, so a failure on any sweep is a failure of the last.
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &block in flow.order() {
            let machine = on_entry[block].clone().expect("a predecessor comes earlier");
            let mut checker = Checker { program, code, final_sp, machine };
            if let Some(line) = code.blocks[block].iter().find(|line| checker.line(line).is_none()) {
                let (form, place) =
                    (line.form.map(|(_, form)| form), line.form.map_or(f.place, |(action, _)| action.place));
                return Err(Error::new(format!("the allocation is wrong at {:?} for {form:?}", line.step)).at(place));
            }
            for edge in &f[block].edges {
                let passed = checker.pass(block, edge.to);
                let known = on_entry[edge.to].get_or_insert_with(|| passed.clone());
                if known.sp != passed.sp {
                    return Err(Error::new("the allocation is wrong: the stack has two depths at a join"));
                }
                changed |= known.meet(&passed) && flow.number(edge.to) <= flow.number(block);
            }
        }
    }
    Ok(())
}

impl Machine {
    fn all(&mut self) -> impl Iterator<Item = &mut Facts> {
        self.registers.iter_mut().chain(&mut self.alternates).chain(self.memory.values_mut())
    }

    /// Keeps what both know, and says whether that is less.
    fn meet(&mut self, other: &Machine) -> bool {
        let (before, nothing) = (self.clone(), Facts::new());
        let in_memory: Vec<&Facts> = self.memory.keys().map(|at| other.memory.get(at).unwrap_or(&nothing)).collect();
        let theirs = other.registers.iter().chain(&other.alternates).chain(in_memory);
        self.all().zip(theirs).for_each(|(own, theirs)| own.retain(|fact| theirs.contains(fact)));
        *self != before
    }

    fn has(&self, pair: Reg, fact: impl Fn(usize) -> Fact) -> bool {
        halves(pair).into_iter().enumerate().all(|(half, cell)| self.registers[cell].contains(&fact(half)))
    }

    fn set(&mut self, reg: Reg, facts: impl Fn(usize) -> Facts) {
        halves(reg).into_iter().enumerate().for_each(|(half, cell)| self.registers[cell] = facts(half));
    }

    /// Where on the stack a pair points.
    fn stack_address(&self, pair: Reg) -> Option<i32> {
        let low = self.registers[low(pair).index()].iter();
        low.filter_map(|fact| if let Fact::Stack(at, 0) = *fact { Some(at) } else { None })
            .find(|&at| self.has(pair, |half| Fact::Stack(at, half)))
    }

    /// Each word that a pair is known to be near, with the distance.
    fn words(&self, pair: Reg) -> Vec<(Word, i16)> {
        let highs = &self.registers[high(pair).index()];
        let with = |low: Fact, high: Fact| match (low, high) {
            (Fact::Is(low), Fact::Is(high)) => Some(([low, high], 0)),
            (Fact::Stepped(word, by, 0), _) if high == Fact::Stepped(word, by, 1) => Some((word, by)),
            _ => None,
        };
        self.registers[low(pair).index()]
            .iter()
            .flat_map(|&low| highs.iter().filter_map(move |&high| with(low, high)))
            .collect()
    }

    fn step(&mut self, pair: Reg, distance: i16) {
        let mut words = self.words(pair);
        words.sort_unstable();
        words.dedup();
        self.set(pair, |half| words.iter().map(|&(word, by)| stepped(word, by.wrapping_add(distance), half)).collect());
    }

    /// An interrupt may overwrite whatever is below SP.
    fn move_sp(&mut self, to: i32) {
        self.memory = self.memory.split_off(&to.max(self.sp));
        self.sp = to;
    }

    fn read(&self, operand: Operand) -> Option<Facts> {
        Some(match operand {
            Operand::Reg(reg) => self.registers.get(reg.index())?.clone(),
            Operand::Constant(number) => smallvec![Fact::Is(Byte::number(number as u8))],
            Operand::At(pair, offset) => {
                self.memory.get(&(self.stack_address(pair)? + i32::from(offset))).cloned().unwrap_or_default()
            }
            _ => return None,
        })
    }

    fn write(&mut self, operand: Operand, facts: Facts) -> Option<()> {
        match operand {
            Operand::Reg(reg) => self.registers[reg.index()] = facts,
            Operand::At(pair, offset) => {
                let at = Some(self.stack_address(pair)? + i32::from(offset)).filter(|&at| at >= self.sp)?;
                self.memory.insert(at, facts);
            }
            _ => return None,
        }
        Some(())
    }
}

impl Checker<'_> {
    /// What is known after a block's edge, with parameters for arguments.
    fn pass(&self, from: Block, to: Block) -> Machine {
        let (mut machine, args, to) = (self.machine.clone(), &self.program.blocks[from].args, &self.program.blocks[to]);
        let mut passed: Vec<(Byte, Byte)> = args.iter().copied().zip(to.params.iter().copied()).collect();
        passed.sort_unstable();
        let stays = |byte: &Byte| byte.is_constant() || (to.is_live(*byte) && !to.params.contains(byte));
        for facts in machine.all() {
            let bytes = facts.iter().filter_map(|fact| if let Fact::Is(byte) = *fact { Some(byte) } else { None });
            let params = bytes.flat_map(|byte| {
                passed[passed.partition_point(|pair| pair.0 < byte)..].iter().take_while(move |pair| pair.0 == byte)
            });
            let params: Facts = params.map(|pair| Fact::Is(pair.1)).collect();
            facts.retain(|fact| match fact {
                Fact::Is(byte) => stays(byte),
                Fact::Stepped(word, ..) => !word.iter().any(|byte| to.params.contains(byte)),
                _ => true,
            });
            facts.extend(params);
        }
        machine.memory.retain(|_, facts| !facts.is_empty());
        machine
    }

    /// None if the line is at fault.
    fn line(&mut self, line: &Line) -> Option<()> {
        let Some((_, form)) = line.form else { return self.run(line.step?) };
        let m = &mut self.machine;
        match (&form.role, line.step) {
            (Role::Plain, Some(step)) => self.compute(form, step),
            (Role::Rename, _) => {
                let [old, new] = [form.args[0], form.results[0]].map(|arg| Fact::Is(arg.bytes()[0]));
                m.all().filter(|facts| facts.contains(&old)).for_each(|facts| facts.push(new));
                Some(())
            }
            (Role::Argument, Some(step)) => {
                let cells = halves(step.args[0].reg()?).into_iter().rev();
                cells
                    .zip(form.args[0].bytes().iter().rev())
                    .all(|(cell, &byte)| m.registers[cell].contains(&Fact::Is(byte)))
                    .then_some(())?;
                self.run(step)
            }
            (Role::Fixed(fixed), step) => {
                fixed
                    .args
                    .iter()
                    .zip(&form.args)
                    .all(|(&cell, arg)| m.registers[cell].contains(&Fact::Is(arg.bytes()[0])))
                    .then_some(())?;
                let is_on_top = (0..2).all(|half| {
                    m.memory.get(&(m.sp + half as i32)).is_some_and(|facts| facts.contains(&Fact::ReturnAddress(half)))
                });
                let returns = match step.map(|step| step.key) {
                    Some(Key::Ret | Key::TailCall) => is_on_top && m.sp + 2 == self.final_sp,
                    Some(Key::JpHl) => m.has(HL, Fact::ReturnAddress) && m.sp == self.final_sp,
                    _ => return self.call(form),
                };
                (returns && m.has(IX, Fact::CallersIx)).then_some(())?;
                self.call(form)
            }
            _ => Some(()),
        }
    }

    fn call(&mut self, form: &Form) -> Option<()> {
        let (Role::Fixed(fixed), m) = (&form.role, &mut self.machine) else { return None };
        for cell in each(fixed.clobbers) {
            m.registers.iter_mut().chain(&mut m.alternates).nth(cell)?.clear();
        }
        fixed
            .results
            .iter()
            .zip(form.defines())
            .for_each(|(&cell, byte)| m.registers[cell] = smallvec![Fact::Is(byte)]);
        m.move_sp(m.sp + i32::from(fixed.popped));
        Some(())
    }

    /// An instruction of the program itself.
    fn compute(&mut self, form: &Form, step: Step) -> Option<()> {
        let m = &mut self.machine;
        for (&arg, operand) in form.args.iter().zip(step.args) {
            let by = if let (Key::Step, Operand::Constant(by)) = (step.key, step.args[1]) { by as i16 } else { 0 };
            let is_right = match (arg, operand) {
                (Arg::Byte(byte), _) => m.read(operand)?.contains(&Fact::Is(byte)),
                (Arg::Word(word), Operand::Reg(pair)) => m.has(pair, |half| stepped(word, by, half)),
                (Arg::At(word, offset), Operand::At(pair, left)) => {
                    m.has(pair, |half| stepped(word, offset.wrapping_sub(left), half))
                }
                (Arg::Number(number), _) => operand == Operand::Constant(number),
                (Arg::Static(symbol, offset), _) => operand == Operand::Static(symbol, offset),
                (Arg::Frame(area, offset), _) => {
                    let wanted =
                        i32::from(offset) + if let Area::Local(slot) = area { self.code.slots[slot] } else { 2 };
                    match operand {
                        Operand::At(pair, left) => m.stack_address(pair)? + i32::from(left) == wanted,
                        _ => {
                            operand
                                == Operand::Constant(
                                    (wanted - m.sp + if step.key == Key::FromSp { 0 } else { 2 }) as i16 as i32,
                                )
                        }
                    }
                }
                _ => false,
            };
            is_right.then_some(())?;
        }
        // A copy, or an `or` of a byte with itself, keeps what else is known of the byte.
        let keeps = matches!(form.args[..], [Arg::Byte(_)] if form.key == Key::Ld)
            || (form.key == Key::Or && form.args[0] == form.args[1]);
        let kept = if keeps { m.read(step.args[0])? } else { Facts::new() };
        each(step.written()).for_each(|cell| m.registers[cell].clear());
        for (result, reg) in form.results.iter().zip(step.results) {
            let facts = |half: usize| kept.iter().copied().chain([Fact::Is(result.bytes()[half])]).collect();
            match reg {
                Some(reg) => m.set(reg, facts),
                None => m.write(step.args[0], facts(0))?,
            }
        }
        Some(())
    }

    /// An instruction that the allocator has added.
    fn run(&mut self, step: Step) -> Option<()> {
        let (m, [first, second, ..], result) = (&mut self.machine, step.args, step.results[0]);
        let known = |byte| smallvec![Fact::Is(byte)];
        let address = || match first {
            Operand::Static(symbol, offset) => self.program.find_address(symbol, offset),
            _ => None,
        };
        match (step.key, first) {
            (Key::Ld, _) => m.write(result?.into(), m.read(first)?)?,
            (Key::Store, _) => m.write(second, m.read(first)?)?,
            (Key::LdLow | Key::LdHigh, _) => {
                m.write(result?.into(), known(address()?[usize::from(step.key == Key::LdHigh)]))?
            }
            (Key::LdAddress, _) => address().map(|word| m.set(result.unwrap_or(SP), |half| known(word[half])))?,
            (Key::LdWord, Operand::Constant(number)) => {
                m.set(result?, |half| known(Byte::number((number >> (8 * half)) as u8)))
            }
            (Key::IncWord, Operand::Reg(pair)) => m.step(pair, 1),
            (Key::DecWord, Operand::Reg(pair)) => m.step(pair, -1),
            (Key::AddHl, Operand::Reg(pair)) => {
                let number =
                    m.words(second.reg()?).into_iter().find_map(|(word, by)| word_number(word).filter(|_| by == 0))?;
                m.step(pair, number as i16)
            }
            (Key::Ex, _) => (0..2).for_each(|half| m.registers.swap(D.index() + half, H.index() + half)),
            (Key::Exx, _) => m.registers[..6].swap_with_slice(&mut m.alternates),
            (Key::Push, Operand::Reg(pair)) => {
                m.move_sp(m.sp - 2);
                m.memory.extend((m.sp..).zip(halves(pair).into_iter().map(|cell| m.registers[cell].clone())));
            }
            (Key::Pop | Key::PopAf | Key::ExTop, _) => {
                let pair = if step.key == Key::PopAf { AF } else { result? };
                for (at, cell) in (m.sp..).zip(halves(pair)) {
                    std::mem::swap(m.memory.entry(at).or_default(), &mut m.registers[cell]);
                }
                m.move_sp(m.sp + if step.key == Key::ExTop { 0 } else { 2 });
            }
            (Key::IncSp, _) => m.move_sp(m.sp + 1),
            (Key::DecSp, _) => m.move_sp(m.sp - 1),
            (Key::SetSp, Operand::Reg(pair)) => m.move_sp(m.stack_address(pair)?),
            (Key::FromSp | Key::FromSpKeep, Operand::Constant(offset)) => {
                let at = m.sp + offset - if step.key == Key::FromSp { 0 } else { 2 };
                m.set(result?, |half| smallvec![Fact::Stack(at, half)])
            }
            _ => return None,
        }
        Some(())
    }
}
