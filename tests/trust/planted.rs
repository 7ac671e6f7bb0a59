//! Leaks planted at random in the kernels' final code.
//!
//! A route starts at a store of a result. It takes the stored limb, which is secret, through registers, flags, vectors,
//! masks and stack cells. It waits in a cell until some later point, and goes on from there to a branch, an address
//! or a division. The same route from the store's pointer, which is public, must not be reported.

use flagmir::mir::analysis::Flow;
use flagmir::mir::target::{Operand, Reg, Table};
use flagmir::mir::{Block, Effects, Function, Inst, InstData, Op};
use flagmir::passes::secrets::LeakKind;
use flagmir::{Place, Type};
use flagmir_testkit::limbs::Kernel;
use flagmir_testkit::random::{Dice, seeds};

use crate::{Compiled, compilers, secrets_of};

/// Instructions as `results = name operands`, where `A` and `B` are registers, `A` is moved to `B`, and `[` is the
/// base of a memory operand that ends in an index and an offset.
struct Vocabulary {
    hops: &'static [&'static str],
    from_vector: &'static str,
    put: &'static str,
    take: &'static str,
    sinks: &'static [(&'static str, LeakKind)],
    scratch: [&'static str; 4],
    also_changed: &'static [&'static str],
}

const X86: Vocabulary = Vocabulary {
    hops: &[
        "B = mov64.r A",
        "B = lea64.m [ A 0 8",
        "B = zero; B = add64.rr B A",
        "= cmp64.ri A 5; B = sete",
        "B = zero; = test64.rr A A; B = cmov64ne B B",
        "= cmp64.ri A 5; B = mov64.ri 1; B = inc64.r B; B = adc64.ri B 0",
        "= cmp64.ri A 5; B = mov64.ri 0; B = adox64.rr B B",
        "= cmp64.ri A 5; rcx = mov64.ri 0; B = mov64.ri 1; B = shl64.rr B rcx; B = setb",
        "xmm5 = frombitssd.r A; xmm6 = movsd.r xmm5; B = tobitssd.r xmm6",
        "k3 = kfrombits.x A; k4 = kor.x k3 k3; B = ktobits.x k4",
        "= push A; B = pop",
        "= mov64.mi [ rsp 0 -72 0; = add8.mr [ rsp 0 -69 A; B = mov64.m [ rsp 0 -72",
        "= mov64.mr [ rsp 0 -64 A; = mov32.mi [ rsp 0 -64 0; B = movzx16.m [ rsp 0 -61",
    ],
    from_vector: "B = tobitssd.r A",
    put: "= mov64.mr [ rsp 0 -96 A",
    take: "B = mov64.m [ rsp 0 -96",
    sinks: &[
        ("= test64.rr A A; = jne", LeakKind::Branch),
        ("rcx = mov64.r A; = jcxnz64 rcx", LeakKind::Branch),
        ("B = mov64.m [ rsp A 0", LeakKind::Address),
        ("= mov8.mi [ A 0 0 1", LeakKind::Address),
        ("B = mov64.r A; rax = mov64.ri 1; rdx = zero; rax rdx = div64.r rax rdx B", LeakKind::Division),
    ],
    scratch: ["r8", "r9", "r10", "r11"],
    also_changed: &["rax", "rcx", "rdx"],
};

const AARCH64: Vocabulary = Vocabulary {
    hops: &[
        "B = mov64.r A",
        "B = add64.ri A 3",
        "= cmp64.ri A 5; B = cset.eq",
        "= cmp64.ri A 5; B = mov64.ri 1; B = adc64.rr B B",
        "v5 = frombits.d.r A; B = tobits.d.r v5",
        "= stp64.m xzr A [ sp 0 -64; B = ldr64.m [ sp 0 -56",
        "= str64.m A [ sp 0 -64; = str64.m xzr [ sp 0 -72; x15 B = ldp64.m [ sp 0 -72",
        "= frame.push64.r A -16; B = frame.pop64.r 16",
    ],
    from_vector: "B = tobits.d.r A",
    put: "= str64.m A [ sp 0 -96",
    take: "B = ldr64.m [ sp 0 -96",
    sinks: &[
        ("= cmp64.ri A 0; = b.ne", LeakKind::Branch),
        ("= cbz64.r A", LeakKind::Branch),
        ("B = ldr64.mx [ sp A 0", LeakKind::Address),
        ("B = udiv64.rr A A", LeakKind::Division),
    ],
    scratch: ["x9", "x10", "x11", "x12"],
    also_changed: &["x15"],
};

const PLANTED: Place = Place { line: 1_000_000, column: 1 };

struct Route<'a> {
    f: &'a mut Function,
    table: &'a Table,
    vocabulary: &'a Vocabulary,
    dice: Dice,
    /// The register that holds the value.
    holder: &'static str,
    insts: Vec<Inst>,
}

impl Route<'_> {
    fn write(&mut self, instructions: &str) {
        let others: Vec<_> = self.vocabulary.scratch.into_iter().filter(|&name| name != self.holder).collect();
        let (from, to) = (self.holder, self.dice.pick(&others));
        for instruction in instructions.split("; ") {
            let (results, rest) = instruction.split_once("= ").unwrap();
            let mut words: Vec<&str> = rest.split(' ').collect();
            let name = words.remove(0);
            let op = Op::Machine(self.table.opcode_named(name).unwrap_or_else(|| panic!("there is no `{name}`")));
            let memory = words.iter().position(|&word| word == "[");
            let offset = memory.map_or(0, |at| (words.remove(at + 3).parse().unwrap(), words.remove(at)).0);
            let mut value = |word: &str| match word.parse() {
                Ok(constant) => self.f.constant(Type::I64, constant),
                Err(_) => {
                    let name =
                        [("A", from), ("B", to)].into_iter().find(|pair| pair.0 == word).map_or(word, |pair| pair.1);
                    self.f.register(self.table.register_named(name).unwrap())
                }
            };
            let args = words.into_iter().map(&mut value).collect();
            let results = results.split_whitespace().map(value).collect();
            self.insts.push(
                self.f.add_inst(InstData { args, results, offset, place: PLANTED, ..InstData::new(op, &[]) }, &[]),
            );
        }
        self.holder = to;
    }

    fn wander(&mut self) {
        for _ in 0..self.dice.below(4) {
            let hop = self.dice.pick(self.vocabulary.hops);
            self.write(hop);
        }
    }

    /// Puts what has been written in a block, between a save and a restore of the registers that it may change.
    fn insert(&mut self, block: Block, at: usize) {
        let (route, Vocabulary { put, take, scratch, also_changed, .. }) =
            (std::mem::take(&mut self.insts), self.vocabulary);
        let for_each_register = |this: &mut Self, access: &str| {
            for (name, offset) in scratch.iter().chain(*also_changed).zip((200..).step_by(8)) {
                this.write(&access.replace(['A', 'B'], name).replace("-96", &format!("-{offset}")));
            }
        };
        for_each_register(self, put);
        self.insts.extend(route);
        for_each_register(self, take);
        self.f[block].insts.splice(at..at, self.insts.drain(..));
    }
}

/// Each store outside the stack, with its pointer and its value.
fn stores(f: &Function, table: &Table) -> Vec<(Block, usize, [Reg; 2])> {
    let of = |inst: Inst| {
        let Op::Machine(opcode) = f[inst].op else { return None };
        let row = Some(table.row(opcode)).filter(|row| row.effects == Effects::Writes)?;
        let is_stored = |(_, operand): &(usize, Operand)| matches!(operand, Operand::Reg(class, _) if class.0 < 2);
        let [pointer, value] = [row.memory()?, row.placed_args().find(is_stored)?.0].map(|at| f.reg(f[inst].args[at]));
        let is_named =
            |reg: Option<Reg>, names: &[&str]| reg.is_none_or(|reg| names.contains(&table.registers[reg.index()].name));
        (!is_named(pointer, &["rsp", "sp"]) && !is_named(value, &["xzr"])).then_some([pointer?, value?])
    };
    let in_block =
        |&block: &Block| f[block].insts.iter().enumerate().filter_map(move |(at, &inst)| Some((block, at, of(inst)?)));
    f.layout.iter().flat_map(in_block).collect()
}

/// Plants a route, and gives the kind of its end.
fn plant(compiled: &mut Compiled, seed: u64, is_secret: bool) -> LeakKind {
    let target = compiled.module.target.clone().unwrap();
    let (table, mut dice) = (target.machine().unwrap().table(), Dice(seed));
    let vocabulary = if target.name().starts_with("x86") { &X86 } else { &AARCH64 };
    let f = compiled.module.functions.iter_mut().max_by_key(|f| stores(f, table).len()).unwrap();
    let (flow, (block, at, [pointer, value])) = (Flow::new(f), dice.pick(&stores(f, table)));
    // The route goes on in the same block, or in one that only this leads to, before any epilogue.
    let is_later = |&later: &Block| later != block && flow.dominates(block, later);
    let later: Vec<Block> = flow.order().iter().copied().filter(is_later).chain([block]).collect();
    let (later, (sink, kind)) = (dice.pick(&later), dice.pick(vocabulary.sinks));
    let source = table.registers[if is_secret { value } else { pointer }.index()];
    let mut route = Route { f, table, vocabulary, dice, holder: source.name, insts: Vec::new() };
    route.write(if source.class.0 == 1 { vocabulary.from_vector } else { vocabulary.hops[0] });
    route.wander();
    route.write(vocabulary.put);
    if later != block {
        route.insert(block, at + 1);
    }
    route.write(vocabulary.take);
    route.wander();
    route.write(sink);
    route.insert(later, if later == block { at + 1 } else { 0 });
    kind
}

#[test]
fn are_found() {
    for compiler in compilers() {
        for kernel in Kernel::ALL {
            let compiled = Compiled::new(&compiler, flagmir::parse(&kernel.text()).unwrap(), kernel.name());
            for seed in seeds(25) {
                let mut leaky = compiled.clone();
                let kind = plant(&mut leaky, seed, true);
                let is_found =
                    leaky.leaks(&secrets_of(kernel)).iter().any(|leak| (leak.place, leak.kind) == (PLANTED, kind));
                assert!(is_found, "FLAGMIR_SEED={seed}:\n{}", leaky.module);
            }
        }
    }
}

#[test]
fn their_harmless_twins_are_not() {
    for compiler in compilers() {
        for kernel in Kernel::ALL {
            let compiled = Compiled::new(&compiler, flagmir::parse(&kernel.text()).unwrap(), kernel.name());
            for seed in seeds(25) {
                let mut harmless = compiled.clone();
                plant(&mut harmless, seed, false);
                let is_blamed = harmless.leaks(&secrets_of(kernel)).iter().any(|leak| leak.place == PLANTED);
                assert!(!is_blamed, "FLAGMIR_SEED={seed}:\n{}", harmless.module);
            }
        }
    }
}
