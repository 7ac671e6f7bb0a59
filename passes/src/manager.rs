//! Runs a list of passes over a module.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cranelift_entity::{EntityRef, SecondaryMap};
use flagmir_mir::target::Target;
use flagmir_mir::text::FunctionText;
use flagmir_mir::{
    Data, Error, Function, Item, Module, Phase, Result, Symbol, SymbolData, Symbols, ensure, parallel, verify,
};

use crate::{Context, Remark, Settings};

type Run<T> = dyn Fn(&mut T, &mut Context) -> Result<()> + Send + Sync;

#[derive(Clone)]
enum Body {
    Function(Arc<Run<Function>>),
    Module(Arc<Run<Vec<Function>>>),
    /// The first if the test holds for the target, else the second.
    Either(fn(&dyn Target) -> bool, Arc<[Body; 2]>),
}

/// A named transformation. It must accept any verified code of its phase, its own output included.
#[derive(Clone)]
pub struct Pass {
    name: &'static str,
    takes: Phase,
    leaves: Phase,
    is_required: bool,
    is_cleanup: bool,
    body: Body,
}

impl Pass {
    fn new(name: &'static str, phase: Phase, body: Body) -> Self {
        Self { name, takes: phase, leaves: phase, is_required: false, is_cleanup: false, body }
    }

    /// An optimisation of one function at a time. It may add imports and data to the symbols, but change none.
    pub fn function(
        name: &'static str,
        phase: Phase,
        run: impl Fn(&mut Function, &mut Context) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, phase, Body::Function(Arc::new(run)))
    }

    /// An optimisation that sees all of a module's functions.
    pub fn module(
        name: &'static str,
        phase: Phase,
        run: impl Fn(&mut Vec<Function>, &mut Context) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, phase, Body::Module(Arc::new(run)))
    }

    /// Gives a module pass a form for one function at a time, which serves the targets that pass `suits`.
    pub fn or_by_function(
        self,
        suits: fn(&dyn Target) -> bool,
        run: impl Fn(&mut Function, &mut Context) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { body: Body::Either(suits, Arc::new([Body::Function(Arc::new(run)), self.body])), ..self }
    }

    fn body(&self, target: &dyn Target) -> &Body {
        let mut body = &self.body;
        while let Body::Either(suits, bodies) = body {
            body = &bodies[usize::from(!suits(target))];
        }
        body
    }

    /// Marks a pass that later ones depend on, so that it cannot be turned off.
    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    /// Marks a pass that tidies up after others. It is skipped if the function has gained no code since one last ran.
    pub fn cleanup(self) -> Self {
        Self { is_cleanup: true, ..self }
    }

    /// Marks the pass that takes code into a later phase.
    pub fn entering(self, phase: Phase) -> Self {
        Self { leaves: phase, ..self.required() }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn phase(&self) -> Phase {
        self.takes
    }

    pub fn is_required(&self) -> bool {
        self.is_required
    }
}

/// What a run of the pipeline has to say.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub remarks: Vec<Remark>,
    /// The listings that [`Pipeline::print_after`] asked for.
    pub listings: String,
    /// The time of each pass, if [`Pipeline::time_passes`] asked for it.
    pub times: Vec<(&'static str, Duration)>,
}

impl Report {
    fn add_time(&mut self, pass: &'static str, time: Duration) {
        match self.times.iter_mut().find(|(name, _)| *name == pass) {
            Some((_, total)) => *total += time,
            None => self.times.push((pass, time)),
        }
    }
}

/// Passes in order. One name may occur several times.
#[derive(Clone, Default)]
pub struct Pipeline {
    passes: Vec<Pass>,
    printed: Vec<&'static str>,
    is_timed: bool,
}

impl FromIterator<Pass> for Pipeline {
    fn from_iter<I: IntoIterator<Item = Pass>>(passes: I) -> Self {
        Self { passes: passes.into_iter().collect(), ..Self::default() }
    }
}

impl Pipeline {
    pub fn passes(&self) -> &[Pass] {
        &self.passes
    }

    /// Each name once, in order.
    pub fn names(&self) -> Vec<&'static str> {
        let is_first = |&(at, pass): &(usize, &Pass)| self.passes[..at].iter().all(|earlier| earlier.name != pass.name);
        self.passes.iter().enumerate().filter(is_first).map(|(_, pass)| pass.name).collect()
    }

    fn position(&self, name: &str) -> Result<usize> {
        let unknown = || Error::new(format!("there is no pass `{name}`; the passes are: {}", self.names().join(", ")));
        self.passes.iter().position(|pass| pass.name == name).ok_or_else(unknown)
    }

    /// Adds a pass after the first one of this name.
    pub fn insert_after(&mut self, name: &str, pass: Pass) -> Result<()> {
        let at = self.position(name)?;
        let phase = self.passes[at].leaves;
        ensure!(pass.takes == phase && pass.leaves == phase, "after `{name}`, code is in the {} phase", phase.name());
        self.passes.insert(at + 1, pass);
        Ok(())
    }

    /// Turns an optimisation off wherever it occurs.
    pub fn disable(&mut self, name: &str) -> Result<()> {
        ensure!(
            !self.passes[self.position(name)?].is_required,
            "`{name}` is no optimisation, so it cannot be turned off"
        );
        self.passes.retain(|pass| pass.name != name);
        Ok(())
    }

    /// Drops everything after the first pass of this name.
    pub fn stop_after(&mut self, name: &str) -> Result<()> {
        self.passes.truncate(self.position(name)? + 1);
        Ok(())
    }

    /// Drops the passes that take code beyond a phase.
    pub fn stop_in(&mut self, phase: Phase) {
        self.passes.retain(|pass| pass.leaves <= phase);
    }

    /// Keeps just these passes, in this order.
    pub fn only(&mut self, names: &[impl AsRef<str>]) -> Result<()> {
        let chosen = names.iter().map(|name| Ok(self.passes[self.position(name.as_ref())?].clone()));
        self.passes = chosen.collect::<Result<_>>()?;
        Ok(())
    }

    pub fn print_after(&mut self, name: &str) -> Result<()> {
        self.printed.push(self.passes[self.position(name)?].name);
        Ok(())
    }

    pub fn time_passes(&mut self) {
        self.is_timed = true;
    }

    /// Runs the passes on a verified module, skipping those of phases that it has left behind.
    pub fn run(&self, module: &mut Module, target: &Arc<dyn Target>, settings: &Settings) -> Result<Report> {
        module.target = Some(target.clone());
        let mut functions = std::mem::take(&mut module.functions);
        let mut run =
            Runner { pipeline: self, module, target: &**target, settings, report: Report::default(), flow: None };
        let outcome = run.all(&mut functions);
        run.module.functions = functions;
        outcome.map(|()| run.report)
    }
}

/// How many values, instructions and blocks a function has had.
type Size = (usize, usize, usize);

/// Function passes that follow one another.
#[derive(Clone, Copy)]
struct Group<'a> {
    passes: &'a [&'a Pass],
    checks_flags: bool,
}

/// Takes over the imports and data that passes have added to a copy of `symbols`, and renumbers their uses.
fn adopt_symbols(symbols: &mut Symbols, added: Vec<(Symbol, SymbolData)>, functions: &mut [Function]) {
    let Some(first) = added.first().map(|(symbol, _)| symbol.index()) else { return };
    let has_pointers = |data: &Data| data.items.iter().any(|item| matches!(item, Item::Address(..)));
    let adopted = added.iter().map(|(_, entry)| match (symbols.find(entry.name()), &entry.data) {
        (Some(same), Some(data)) if symbols[same].data != entry.data || data.writable || has_pointers(data) => {
            symbols.fresh(entry.name())
        }
        _ => symbols.declare(entry.name()),
    });
    let adopted: Vec<Symbol> = adopted.collect();
    let renumber = |symbol: Symbol| symbol.index().checked_sub(first).map_or(symbol, |at| adopted[at]);
    for (symbol, entry) in added {
        let Some(mut data) = entry.data else { continue };
        for item in &mut data.items {
            if let Item::Address(to, _) = item {
                *to = renumber(*to);
            }
        }
        symbols.define_data(renumber(symbol), entry.linkage, data);
    }
    functions.iter_mut().for_each(|f| f.renumber_symbols(renumber));
}

struct Runner<'a> {
    pipeline: &'a Pipeline,
    module: &'a mut Module,
    target: &'a dyn Target,
    settings: &'a Settings,
    report: Report,
    flow: Option<std::rc::Rc<flagmir_mir::analysis::Flow>>,
}

impl Runner<'_> {
    fn all(&mut self, functions: &mut Vec<Function>) -> Result<()> {
        let mut phase = self.module.phase;
        let mut passes = Vec::with_capacity(self.pipeline.passes.len());
        for pass in &self.pipeline.passes {
            if pass.takes >= phase && (pass.leaves == Phase::Portable || self.target.machine().is_some()) {
                ensure!(pass.takes == phase, "`{}` needs code in the {} phase", pass.name, pass.takes.name());
                phase = pass.leaves;
                passes.push(pass);
            }
        }
        let mut tidy_size = SecondaryMap::<_, Size>::new();
        let target = self.target;
        let is_by_function = |pass: &Pass| matches!(pass.body(target), Body::Function(_));
        let mut groups = passes.chunk_by(|a, b| is_by_function(a) && is_by_function(b)).peekable();
        let mut needs_check = phase == Phase::Physical;
        while let Some(group) = groups.next() {
            if let Body::Module(body) = group[0].body(target) {
                self.apply(group[0].name, group[0].leaves, |cx| body(functions, cx))?;
                functions.iter_mut().try_for_each(|f| self.settle(group[0], f))?;
                continue;
            }
            let checks_flags = groups.peek().is_none() && std::mem::take(&mut needs_check);
            let mut sizes: Vec<Size> = functions.iter().map(|f| tidy_size[f.symbol]).collect();
            self.run_in_batches(Group { passes: group, checks_flags }, functions, &mut sizes)?;
            functions.iter().zip(sizes).for_each(|(f, size)| tidy_size[f.symbol] = size);
        }
        self.module.phase = phase;
        functions.iter().filter(|_| needs_check).try_for_each(|f| self.check_flags(f))
    }

    /// Each batch works with its own copy of the symbols, and what it adds to them is merged afterwards.
    fn run_in_batches(&mut self, group: Group, functions: &mut [Function], sizes: &mut [Size]) -> Result<()> {
        let batches = if functions.len() > 1 { parallel::batches(functions) } else { Vec::new() };
        if batches.len() <= 1 {
            return self.run_group(group, functions, sizes);
        }
        let (mut functions_left, mut sizes_left) = (functions, sizes);
        let jobs = batches.iter().filter_map(|batch| {
            let functions = functions_left.split_off_mut(..batch.len())?;
            let size = functions.iter().map(|f| f.insts.len()).sum();
            Some((size, (functions, sizes_left.split_off_mut(..batch.len())?)))
        });
        let (pipeline, target, settings, shared) = (self.pipeline, self.target, self.settings, &*self.module);
        let outcomes = parallel::map(jobs.collect(), |(functions, sizes)| {
            let module = &mut shared.clone();
            let mut run = Runner { pipeline, module, target, settings, report: Report::default(), flow: None };
            run.run_group(group, functions, sizes)?;
            let added = run.module.symbols.iter().skip(shared.symbols.iter().len());
            Ok((functions, added.map(|(symbol, entry)| (symbol, entry.clone())).collect(), run.report))
        });
        for outcome in outcomes {
            let (functions, added, report): (_, Vec<_>, Report) = outcome?;
            adopt_symbols(&mut self.module.symbols, added, functions);
            self.report.remarks.extend(report.remarks);
            self.report.listings += &report.listings;
            report.times.into_iter().for_each(|(pass, time)| self.report.add_time(pass, time));
        }
        self.module.phase = group.passes[group.passes.len() - 1].leaves;
        Ok(())
    }

    /// Each function goes through all of the group while it is in the cache.
    fn run_group(&mut self, group: Group, functions: &mut [Function], tidy_sizes: &mut [Size]) -> Result<()> {
        for (f, tidy_size) in functions.iter_mut().zip(tidy_sizes) {
            for pass in group.passes {
                let Body::Function(body) = pass.body(self.target) else {
                    unreachable!("a module pass is a group of its own")
                };
                let size = |f: &Function| (f.value_count(), f.insts.len(), f.blocks.len());
                if pass.is_cleanup && *tidy_size == size(f) {
                    continue;
                }
                let outcome = self.apply(pass.name, pass.leaves, |cx| body(f, cx));
                if pass.is_cleanup {
                    *tidy_size = size(f);
                }
                outcome.map_err(|error| error.at(f.place).in_function(self.module.symbols[f.symbol].name()))?;
                self.settle(pass, f)?;
            }
            if group.checks_flags {
                self.check_flags(f)?;
            }
        }
        Ok(())
    }

    /// This is no pass, so that nothing can turn it off or come after it.
    fn check_flags(&mut self, f: &Function) -> Result<()> {
        let check = |cx: &mut Context| verify::check_flags(f, &cx.flow(f), cx.machine().table());
        let checked = self.apply("check-flags", Phase::Physical, check);
        checked.map_err(|error| error.in_function(self.module.symbols[f.symbol].name()))
    }

    fn apply(
        &mut self,
        pass: &'static str,
        leaves: Phase,
        body: impl FnOnce(&mut Context) -> Result<()>,
    ) -> Result<()> {
        let start = self.pipeline.is_timed.then(Instant::now);
        body(&mut Context {
            target: self.target,
            symbols: &mut self.module.symbols,
            settings: self.settings,
            pass,
            remarks: &mut self.report.remarks,
            flow: &mut self.flow,
        })?;
        self.module.phase = leaves;
        start.inspect(|start| self.report.add_time(pass, start.elapsed()));
        Ok(())
    }

    fn settle(&mut self, pass: &Pass, f: &mut Function) -> Result<()> {
        f.apply_replacements();
        if self.pipeline.printed.contains(&pass.name) {
            self.report.listings += &format!("; after {}\n{}\n", pass.name, FunctionText::new(self.module, f));
        }
        if !self.settings.verify_each {
            return Ok(());
        }
        verify::function(f, self.module).map_err(|error| {
            let message = format!("`{}` left invalid code: {}", pass.name, error.message());
            Error::new(message).at(error.place()).in_function(self.module.symbols[f.symbol].name())
        })
    }
}
