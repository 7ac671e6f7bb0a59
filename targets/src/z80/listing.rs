//! A function or a routine as lines of assembly, with each jump in its best form.
//!
//! JP takes 10 T-states either way, and JR 12 if taken and 7 if not. So for speed only a branch that is unlikely, or as
//! likely as not, is a JR. `dec b` and a branch on its result become DJNZ.

use flagmir_mir::analysis::{Flow, UseCounts};
use flagmir_mir::{Block, Error, Function, Op, Result, ensure};

use super::line::{self, Line, Term, label};
use super::registers::B;
use super::routines::Routine;
use super::step::Step;
use super::table::Key;
use crate::relax::{Padding, Piece, relax};

pub struct Listing {
    pub lines: Vec<Line>,
    /// Each label's offset.
    pub labels: Vec<u32>,
    pub size: u32,
}

fn jump(mnemonic: &'static str, condition: Option<u8>, to: Term) -> Line {
    Line::Instruction(mnemonic, condition.map_or([to, Term::None], |code| [Term::Condition(code), to]))
}

impl Listing {
    pub fn of_routine(routine: Routine, is_small: bool) -> Self {
        let (mut lines, mut labels) = (Vec::new(), 0);
        line::expand(routine.text(is_small), None, &mut labels, &mut lines);
        Self::relaxed(lines, labels)
    }

    pub fn of_function(f: &Function) -> Result<Self> {
        ensure!(f.frame.is_some(), "a function must have its frame before it is written");
        let (flow, uses) = (Flow::new(f), UseCounts::new(f));
        let (mut lines, mut labels) = (Vec::new(), f.blocks.len() as u32);
        let only_returns = |block: Block| Step::of(f, f[block].insts[0]).is_some_and(|step| step.key == Key::Ret);
        let is_wanted = |block: Block| block == f.entry() || !only_returns(block);
        let layout: Vec<Block> = f.layout.iter().copied().filter(|&block| is_wanted(block)).collect();
        for (at, &block) in layout.iter().enumerate() {
            lines.push(Line::Label(block.as_u32()));
            let (next, edges, terminator) = (layout.get(at + 1).copied(), &f[block].edges, f.terminator(block));
            let mut body = &f[block].insts[..f[block].insts.len() - usize::from(!edges.is_empty())];
            let go = |lines: &mut Vec<Line>, condition: Option<u8>, to: Block| {
                let is_likely = flow.is_reachable(block) && flow.number(to) <= flow.number(block);
                let mnemonic = if f.is_small || (condition.is_some() && !is_likely) { "jr" } else { "jp" };
                lines.push(match is_wanted(to) {
                    true => jump(mnemonic, condition, label(to.as_u32())),
                    false => jump("ret", condition, Term::None),
                });
            };
            let mut branch = None;
            if let [first, second] = &edges[..] {
                let key = Step::of(f, terminator).expect("a branch is a machine instruction").key;
                let code = line::condition(key.facts().text).expect("a branch's text is its condition");
                let rank = |to: Block| (Some(to) == next, !is_wanted(to), flow.depth(to) < flow.depth(block));
                let swaps = rank(first.to) > rank(second.to);
                branch = Some(if swaps { (code ^ 1, second.to, first.to) } else { (code, first.to, second.to) });
            }
            let flag = f[terminator].args.first().copied();
            let counts = body.last().is_some_and(|&last| {
                Step::of(f, last) == Some(Step::on(Key::Dec, B))
                    && flag.is_some_and(|flag| f[last].results[1..] == [flag] && uses.of(flag) == 1)
                    && branch.is_some_and(|(code, to, _)| line::CONDITIONS[usize::from(code)] == "nz" && is_wanted(to))
            });
            body = &body[..body.len() - usize::from(counts)];
            for &inst in body.iter().filter(|&&inst| f[inst].op != Op::Barrier) {
                let step = Step::of(f, inst).expect("it is a machine instruction");
                let (text, start) = (step.key.facts().text, lines.len());
                line::expand(text, Some(&step), &mut labels, &mut lines);
                if text.is_empty() || lines[start..].iter().any(|line| line.size().is_none()) {
                    return Err(Error::new("the Z80 has no such instruction").at(f[inst].place));
                }
            }
            match branch {
                Some((_, to, _)) if counts => lines.push(jump("djnz", None, label(to.as_u32()))),
                Some((code, to, _)) => go(&mut lines, Some(code), to),
                None => {}
            }
            let onward = branch.map(|(.., to)| to).or(edges.first().map(|edge| edge.to));
            onward.filter(|&to| Some(to) != next).inspect(|&to| go(&mut lines, None, to));
        }
        Ok(Self::relaxed(lines, labels))
    }

    /// Lengthens the relative jumps that do not reach.
    pub fn relaxed(lines: Vec<Line>, label_count: u32) -> Self {
        let piece = |line: &Line| match (*line, line.names().next()) {
            (Line::Label(number), _) => Piece::Label(number),
            (Line::Instruction(mnemonic @ ("jr" | "djnz"), _), Some(line::Name::Label(to))) => {
                let long = if mnemonic == "jr" { 3 } else { 4 };
                Piece::Branch { to, short: 2, long, reach: -126..=129, is_long: false }
            }
            _ => Piece::Bytes(line.size().expect("each line has been checked")),
        };
        let mut pieces: Vec<Piece> = lines.iter().map(piece).chain([Piece::Label(label_count)]).collect();
        let labels = relax(&mut pieces, label_count as usize + 1, Padding::Exact);
        let mut is_used = vec![false; labels.len()];
        for name in lines.iter().flat_map(Line::names) {
            if let line::Name::Label(number) = name {
                is_used[number as usize] = true;
            }
        }
        let mut result = Vec::with_capacity(lines.len());
        for (line, piece) in lines.into_iter().zip(pieces) {
            match (line, piece) {
                (Line::Label(number), _) if !is_used[number as usize] => {}
                (Line::Instruction("jr", terms), Piece::Branch { is_long: true, .. }) => {
                    result.push(Line::Instruction("jp", terms))
                }
                (Line::Instruction(_, [to, _]), Piece::Branch { is_long: true, .. }) => result.extend([
                    Line::Instruction("dec", [Term::Reg(B), Term::None]),
                    jump("jp", line::condition("nz"), to),
                ]),
                _ => result.push(line),
            }
        }
        Self { lines: result, size: labels[label_count as usize], labels }
    }

    /// Appends the code for the address `start`. `address` gives that of a symbol or a routine.
    pub fn encode(&self, start: u16, address: &dyn Fn(line::Name) -> u16, out: &mut Vec<u8>) {
        let first = out.len();
        let place = |name| match name {
            line::Name::Label(number) => start.wrapping_add(self.labels[number as usize] as u16),
            _ => address(name),
        };
        for line in &self.lines {
            if let Line::Instruction(mnemonic, terms) = *line {
                let here = start.wrapping_add((out.len() - first) as u16);
                line::encode(mnemonic, terms, here, &place, out).expect("each line has been checked and relaxed");
            }
        }
    }
}
