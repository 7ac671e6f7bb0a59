//! Puts the run-time tests and the routine's call beside a product's nest.

use cranelift_entity::EntitySet;
use flagmir_mir::analysis::Flow;
use flagmir_mir::analysis::alias::Aliases;
use flagmir_mir::ssa::Variables;
use flagmir_mir::{
    Block, Edge, Effects, Emit, Function, Inst, InstData, IntCond, Op, Role, Sequence, Symbol, Type, Value,
};
use rustc_hash::FxHashMap;

use super::linear::{Atom, Linear};
use super::narrow::MOST_LIMBS;
use super::nest::{Final, Product};
use super::routine::{self, Method, TRIANGLE_ROWS};
use crate::Context;

/// A rewrite that no longer borrows its function.
pub(super) struct Plan {
    guard: Block,
    after: After,
    /// `r`, `a`, `n`, `b` and `k`.
    operands: [Linear; 5],
    adds: bool,
    is_triangle: bool,
    may_skip_first_row: bool,
    method: Method,
    requirements: Vec<Linear>,
    shifted_trips: Vec<Option<(Linear, u32)>>,
    /// The addresses and the limbs of what is read, and may overlap `r`.
    rivals: Vec<[Linear; 2]>,
    cells: Vec<(Value, Linear)>,
    kept_fill: Option<[Linear; 2]>,
}

/// Where control goes once the routine has run.
enum After {
    Leaves {
        exit: Edge,
        /// The nest's values that are needed after it, each with its block.
        finals: Vec<(Value, Block, Final)>,
        /// The blocks that use them.
        users: Vec<Block>,
    },
    /// Into the nest's last round, with these parameters.
    Resumes(Vec<Linear>),
}

/// What must hold for the routine to be called.
#[derive(Clone, Copy)]
enum Test {
    Lengths,
    /// The tuned threshold, if there is one.
    Size,
    Requirements,
    /// The result does not overlap the rival of this number.
    Apart(usize),
    /// The first row is not skipped. Otherwise the routine could touch memory that the nest does not.
    FirstRowRuns,
}

/// The pointer that an address derives from.
fn base(f: &Function, address: &Linear) -> Option<(Atom, Value)> {
    let mut pointers = address.terms.iter().filter_map(|&(atom, factor)| match atom {
        Atom::Given(value) | Atom::Loaded(value) if f.ty(value) == Type::Ptr => Some((atom, value, factor)),
        _ => None,
    });
    pointers
        .next()
        .filter(|&(.., factor)| factor == 1 && pointers.next().is_none())
        .map(|(atom, value, _)| (atom, value))
}

impl After {
    fn new(product: &mut Product) -> Result<Self, &'static str> {
        let (f, homes, exit) = (product.path.f, product.path.homes, product.path.exit);
        let has_root = |value: Value, sum: &Linear| f.ty(value) != Type::Ptr || base(f, sum).is_some();
        if product.path.spares_last_round {
            let params = &f[product.path.flow[product.path.loops[0].this].header].params;
            let sums = product.path.resumed_params();
            let sums = sums.filter(|sums| params.iter().zip(sums).all(|(&param, sum)| has_root(param, sum)));
            return sums.map(After::Resumes).ok_or("a value passes from row to row");
        }
        let blocks = product.path.blocks.clone();
        // Only what the exit leads to, short of the nest's next run, can tell which way control came.
        let mut users = vec![exit.to];
        let mut is_listed = EntitySet::new();
        is_listed.extend([exit.to, blocks[0]]);
        let mut needed = exit.args.to_vec();
        for at in 0.. {
            let Some(&block) = users.get(at) else { break };
            users.extend(f[block].edges.iter().map(|edge| edge.to).filter(|&to| is_listed.insert(to)));
            f.for_each_use(block, |value| needed.push(value));
        }
        if users.iter().any(|block| blocks.contains(block)) {
            return Err("it can be entered half-way");
        }
        // A block that the path skips defines nothing that is used after it, or it would lie on every way there.
        needed.retain(|&value| homes.of(f, value).is_some_and(|home| blocks.contains(&home)));
        needed.sort_unstable();
        needed.dedup();
        let resolve = |value| {
            let result =
                product.final_value(value).filter(|result| !matches!(result, Final::Sum(sum) if !has_root(value, sum)));
            Some((value, homes.of(f, value)?, result?))
        };
        let finals: Vec<_> =
            needed.into_iter().map(resolve).collect::<Option<_>>().ok_or("its inner values are used after it")?;
        Ok(After::Leaves { exit: exit.clone(), finals, users })
    }
}

impl Plan {
    pub fn new(mut product: Product, method: Method, cx: &Context) -> Result<Self, &'static str> {
        let (f, flow, after) = (product.path.f, product.path.flow, After::new(&mut product)?);
        let Product { mut path, r, a, n, b, k, adds, is_triangle, kept_fill, may_skip_first_row, .. } = product;
        if is_triangle && method == Method::Limbs {
            return Err("a whole square has twice its products");
        }
        // The first test is of these, in a narrower range. That also bounds each loop's count.
        let spare = [&n, &k].map(|length| length.offset(-method.least_limbs()));
        path.requirements.extend(spare.clone());
        path.settle().ok_or("it is too short, or its bounds do not agree")?;
        let bounds = path.requirements.iter().map(|sum| sum.plus(&n, 1)).chain([n.clone()]);
        if bounds.filter_map(|bound| bound.as_constant()).min().is_some_and(|limbs| limbs <= MOST_LIMBS.into()) {
            return Err("its rows are short enough to unroll in place");
        }
        path.requirements.retain(|sum| !spare.contains(sum));
        // Pointers are loaded once the requirements show that the nest would load them too.
        let shifted_trips: Vec<_> = path.loops.into_iter().map(|visit| visit.shifted).collect();
        let shifted = shifted_trips.iter().flatten().map(|(sum, _)| sum);
        let loads_early = path.requirements.iter().chain([&n, &k]).chain(shifted).any(Linear::needs_a_load);
        let is_plain = path.shortcut.is_none() && kept_fill.is_none();
        if loads_early || !(is_plain || path.cells.is_empty()) {
            return Err("its course depends on memory that it may write");
        }
        let aliases = Aliases::new(f, flow, cx.traits().pointer_bits);
        let object = |address: &Linear| match base(f, address) {
            Some((_, pointer)) => Ok(aliases.object(f, pointer)),
            None => Err("its addresses are not offsets from pointers"),
        };
        kept_fill.iter().try_for_each(|[to, _]| object(to).map(drop))?;
        let (cells, mut rivals) = (path.cells.iter().map(|cell| [cell.1.clone(), 1.into()]), Vec::new());
        for read in [[a.clone(), n.clone()], [b.clone(), k.clone()]].into_iter().chain(cells) {
            rivals.extend(aliases.may_overlap(object(&r)?, object(&read[0])?).then_some(read));
        }
        Ok(Self {
            guard: path.guard,
            after,
            is_triangle,
            may_skip_first_row,
            method,
            rivals,
            cells: path.cells,
            kept_fill,
            operands: [r, a, n, b, k],
            adds,
            requirements: path.requirements,
            shifted_trips,
        })
    }

    pub fn adds(&self) -> bool {
        self.adds
    }

    pub fn is_triangle(&self) -> bool {
        self.is_triangle
    }

    /// A sum as a 64-bit integer.
    fn integer(&self, out: &mut Sequence, sum: &Linear) -> Value {
        let mut total = out.int(Type::I64, 0);
        for &(atom, factor) in &sum.terms {
            let value = match atom {
                Atom::Given(value) | Atom::Loaded(value) if out.ty(value) == Type::Ptr => {
                    let pointer = self.root(out, value);
                    out.op(Op::PtrToInt, &[pointer], Type::I64)
                }
                Atom::Given(value) => out.resize(value, Type::I64, true),
                Atom::Trips(number) if let Some((sum, count)) = &self.shifted_trips[number] => {
                    let whole = self.integer(out, sum);
                    out.op_imm(Op::LShr, whole, *count)
                }
                _ => unreachable!("only fixed sums are computed"),
            };
            let scaled = out.op_imm(Op::Mul, value, factor.unsigned_abs());
            total = out.op(if factor < 0 { Op::Sub } else { Op::Add }, &[total, scaled], Type::I64);
        }
        out.op_imm(Op::Add, total, sum.constant)
    }

    /// A pointer from before the nest, or what the nest would load for it.
    fn root(&self, out: &mut Sequence, pointer: Value) -> Value {
        let Some((_, cell)) = self.cells.iter().find(|cell| cell.0 == pointer) else { return pointer };
        let address = self.pointer(out, cell);
        out.load(Type::Ptr, address, 0)
    }

    fn pointer(&self, out: &mut Sequence, address: &Linear) -> Value {
        let (atom, base) = base(out.f, address).expect("the plan checked each address");
        let (base, offset) = (self.root(out, base), self.integer(out, &address.minus(&atom.into())));
        out.ptradd(base, offset)
    }

    fn value(&self, out: &mut Sequence, sum: &Linear, ty: Type) -> Value {
        if ty == Type::Ptr {
            return self.pointer(out, sum);
        }
        let whole = self.integer(out, sum);
        out.resize(whole, ty, false)
    }

    /// Whether all the sums lie in `0..2^bits`.
    fn are_below(&self, out: &mut Sequence, sums: &[Linear], bits: u8) -> Value {
        let zero = out.int(Type::I64, 0);
        let all = sums.iter().fold(zero, |all, sum| {
            let value = self.integer(out, sum);
            out.or(all, value)
        });
        let top = out.op_imm(Op::LShr, all, bits);
        out.icmp_imm(IntCond::Eq, top, 0)
    }

    fn test(&self, out: &mut Sequence, test: Test, cx: &Context) -> Value {
        let [r, _, n, b, k] = &self.operands;
        match test {
            Test::Lengths if self.is_triangle => {
                let beyond_least = self.integer(out, &k.offset(-TRIANGLE_ROWS.start()));
                out.icmp_imm(IntCond::Ule, beyond_least, TRIANGLE_ROWS.end() - TRIANGLE_ROWS.start())
            }
            Test::Lengths => self.are_below(out, &[n, k].map(|length| length.offset(-self.method.least_limbs())), 32),
            Test::Size => {
                let [n, k] = [n, k].map(|length| self.integer(out, length));
                let products = out.mul(n, k);
                out.icmp_imm(IntCond::Uge, products, cx.tuning(out.f).least_products.unwrap_or(0))
            }
            Test::Requirements => self.are_below(out, &self.requirements, 61),
            Test::FirstRowRuns if !self.may_skip_first_row => out.bool(true),
            Test::FirstRowRuns => {
                let address = self.pointer(out, b);
                let multiplier = out.load(Type::I64, address, 0);
                out.icmp_imm(IntCond::Ne, multiplier, 0)
            }
            Test::Apart(rival) => {
                // They overlap if the operand's last byte is less than their two sizes beyond the result's first.
                let [operand, length] = &self.rivals[rival];
                let past = self.integer(out, &operand.plus(length, 8).minus(r).offset(-1));
                let span = self.integer(out, &n.plus(k, 1).plus(length, 1).times(8).offset(-1));
                out.icmp(IntCond::Uge, past, span)
            }
        }
    }

    /// Whether the nest seldom runs, and the function is small and has done nothing yet when it comes to the guard.
    pub fn can_start_over(&self, f: &Function, flow: &Flow) -> bool {
        const LARGEST: usize = 200;
        let (mut leading, mut is_listed) = (vec![self.guard], EntitySet::new());
        for at in 0..f.layout.len() {
            let before = leading.get(at).map_or(&[][..], |&block| flow.predecessors(block));
            leading.extend(before.iter().map(|from| from.block).filter(|&block| is_listed.insert(block)));
        }
        let is_idle = |&inst: &Inst| f[inst].is_removable(None) || f[inst].effects(None) == Effects::Terminates;
        self.method == Method::Digits
            && matches!(self.after, After::Leaves { .. })
            && f.all_insts().nth(LARGEST).is_none()
            && f.signature.params.iter().all(|param| param.role == Role::Plain)
            && leading.iter().all(|&block| flow.depth(block) == 0 && f[block].insts.iter().all(is_idle))
    }

    /// Gives the block that leads to the nest when a test fails.
    pub fn apply(self, f: &mut Function, routine: Symbol, cx: &mut Context) -> Block {
        let place = f[f.terminator(self.guard)].place;
        let (scalar, mut block) = (f.split_edge(self.guard, 0), self.guard);
        f[block].insts.pop();
        let apart = (0..self.rivals.len()).map(Test::Apart);
        for test in [Test::Lengths, Test::Size, Test::Requirements].into_iter().chain(apart).chain([Test::FirstRowRuns])
        {
            let mut out = Sequence::new(f, place);
            let holds = self.test(&mut out, test, cx);
            let (insts, next) = (out.insts, f.add_block());
            f[block].insts.extend(insts);
            f.terminate(block, Op::Branch, &[holds], [Edge::new(next, &[]), Edge::new(scalar, &[])]);
            block = next;
        }

        let mut out = Sequence::new(f, place);
        let [r, a, n, b, k] = &self.operands;
        let ([result, first, second], [width, height]) = (
            [r, a, b].map(|address| self.pointer(&mut out, address)),
            [n, k].map(|length| self.integer(&mut out, length)),
        );
        let (callee, addend) = (out.f.symbol_address(routine), if self.adds { width } else { out.int(Type::I64, 0) });
        let top = self.pointer(&mut out, &r.plus(&n.plus(k, 1), 8));
        if let Some([to, length]) = &self.kept_fill {
            let operands = [self.pointer(&mut out, to), out.int(Type::I8, 0), self.integer(&mut out, length)];
            out.emit(InstData::new(Op::MemSet, &operands), &[]);
        }
        out.call(callee, routine::signature(), &[result, first, width, second, height, addend]);
        let (exit, finals, users) = match &self.after {
            After::Leaves { exit, finals, users } => (exit.clone(), finals, users),
            After::Resumes(sums) => {
                let start = out.f[scalar].edges[0].args.clone();
                let types: Vec<Type> = start.iter().map(|&value| out.f.ty(value)).collect();
                let resumed: Vec<Value> =
                    sums.iter().zip(&types).map(|(sum, &ty)| self.value(&mut out, sum, ty)).collect();
                f[block].insts = out.insts;
                let preheader = f.split_edge(scalar, 0);
                f[preheader].edges[0].args = types.into_iter().map(|ty| f.add_param(preheader, ty)).collect();
                f[scalar].edges[0].args = start;
                f.terminate(block, Op::Jump, &[], [Edge::new(preheader, &resumed)]);
                return scalar;
            }
        };
        let (mut variables, mut stand_ins) = (Variables::default(), FxHashMap::default());
        for &(value, home, ref result) in finals {
            let ty = out.ty(value);
            let computed = match result {
                Final::TopLimb => out.load(ty, top, -8),
                Final::Sum(sum) => self.value(&mut out, sum, ty),
            };
            let variable = variables.declare(ty);
            variables.write(home, variable, value);
            variables.write(block, variable, computed);
            stand_ins.insert(value, variable);
        }
        f[block].insts = out.insts;
        f.terminate(block, Op::Jump, &[], [exit]);
        for user in users.iter().copied().chain([block]) {
            let mut used = Vec::new();
            f.for_each_use(user, |value| used.extend(stand_ins.get_key_value(&value)));
            let reads: FxHashMap<_, _> =
                used.into_iter().map(|(&value, &variable)| (value, variables.read(f, user, variable))).collect();
            f.rewrite_uses_in(user, |_, value| *reads.get(&value).unwrap_or(&value));
        }
        variables.finish_with(f, &cx.flow(f));
        scalar
    }
}
