//! Chooses what the registers hold at a loop's header, and where a private function takes its parameters.
//!
//! This is a PBQP: each item costs, in each location, what its users pay to reach it there, weighted by how often they
//! run, and two items may not overlap. Backtracking finds the cheapest solutions. Those costs cannot see how instructions
//! compete for A and HL, so the search then prices each solution exactly, and its neighbours too while effort lasts.

use rustc_hash::{FxHashMap, FxHashSet};

use super::program::{Byte, Program, Wish, Word};
use super::state::{ALTERNATE, ALTERNATES, Contents, File, Prices, STACK, both};
use super::wishes::distance;
use crate::z80::registers::*;

/// Lesser items stay in the frame.
const MOST_ITEMS: usize = 12;
const MOST_VISITS: usize = 4000;

/// A byte or a word that needs a location.
pub struct Item {
    pub word: Word,
    /// Each location, as a cell or a pair's high cell, with its cost; cheapest first. None is the frame.
    options: Vec<(Option<usize>, f64)>,
    /// It does not change in the loop.
    is_invariant: bool,
}

impl Item {
    fn cells(&self, location: Option<usize>) -> Cells {
        location.map_or(0, |cell| if self.word[1] == Byte::NONE { 1 << cell } else { both(cell) })
    }

    fn put(&self, contents: &mut Contents, location: Option<usize>, is_clean: bool) {
        let Some(cell) = location else { return };
        match self.word {
            [byte, Byte::NONE] => contents.set(cell, byte, is_clean),
            [low, high] => {
                [(cell + 1, low), (cell, high)].into_iter().for_each(|(cell, byte)| contents.set(cell, byte, is_clean))
            }
        }
        contents.depth |= u8::from(cell == STACK);
    }
}

/// A location for each item, and which of them are in their homes too.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Choice {
    pub locations: Vec<Option<usize>>,
    clean: u32,
}

/// What some code asks of the registers, with weights for how often.
#[derive(Default)]
pub struct Demands {
    pub wishes: Vec<Wish>,
    /// How often each register is overwritten for the sake of each class.
    pub overwritten: Vec<(Cells, u32, f64)>,
}

pub struct Problem {
    pub items: Vec<Item>,
}

/// Groups the bytes into words where wishes want them so. Constant words that are wished for become items too.
pub fn group(program: &Program, bytes: &[Byte], demands: &Demands) -> Vec<Word> {
    let mut loose: FxHashMap<u32, Byte> = bytes.iter().map(|&byte| (program.class(byte), byte)).collect();
    let mut totals: Vec<([u32; 2], f32)> = Vec::new();
    let mut positions = FxHashMap::default();
    for wish in demands.wishes.iter().filter(|wish| wish.is_word()) {
        let classes = wish.word.map(|byte| program.class(byte));
        let at = *positions.entry(classes).or_insert_with(|| (totals.push((classes, 0.0)), totals.len() - 1).1);
        totals[at].1 += wish.weight;
    }
    totals.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (mut words, mut constants) = (Vec::new(), 0);
    for (classes, _) in
        totals.into_iter().filter(|(classes, _)| classes[0] != classes[1] || Byte(classes[0]).is_constant())
    {
        let found =
            classes.map(|class| loose.get(&class).copied().or(Some(Byte(class)).filter(|byte| byte.is_constant())));
        let [Some(low), Some(high)] = found else { continue };
        constants += usize::from(low.is_constant() && high.is_constant());
        if constants <= 2 || low.is_computed() || high.is_computed() {
            for class in classes {
                loose.remove(&class);
            }
            words.push([low, high]);
        }
    }
    words
        .extend(bytes.iter().filter(|&&byte| loose.contains_key(&program.class(byte))).map(|&byte| [byte, Byte::NONE]));
    words
}

impl Problem {
    /// `locations` has the cells that may be chosen, and `entry` prices getting a byte there in the first place.
    pub fn new(
        program: &Program,
        prices: &Prices,
        words: &[Word],
        demands: &Demands,
        locations: Cells,
        changing: &[Byte],
        entry: &dyn Fn(Byte, Option<usize>) -> f64,
    ) -> Self {
        let mut by_class = FxHashMap::<u32, Vec<&Wish>>::default();
        for wish in &demands.wishes {
            let owner = wish.word.into_iter().find(|byte| byte.is_computed()).unwrap_or(wish.word[0]);
            by_class.entry(program.class(owner)).or_default().push(wish);
            if wish.word[1].is_computed() && wish.word[1] != owner {
                by_class.entry(program.class(wish.word[1])).or_default().push(wish);
            }
        }
        let item = |&word: &Word| {
            let classes = word.map(|byte| program.class(byte));
            let is_constant = !word.iter().any(|byte| byte.is_computed());
            let own = classes
                .iter()
                .filter(|&&class| Byte(class).is_computed() || is_constant)
                .filter_map(|class| by_class.get(class));
            let mut wishes: Vec<&Wish> =
                own.flatten().copied().filter(|wish| !is_constant || wish.word == word).collect();
            wishes.sort_by_key(|wish| std::ptr::from_ref(*wish));
            wishes.dedup_by_key(|wish| std::ptr::from_ref(*wish));
            let mut item =
                Item { word, options: Vec::new(), is_invariant: !word.iter().any(|byte| changing.contains(byte)) };
            let places =
                if word[1] == Byte::NONE { locations & !both(STACK) } else { locations & HIGH_HALVES & !cell(A) };
            let cost = |location: Option<usize>| {
                let (mut contents, as_classes) =
                    (Contents::default(), Item { word: classes.map(Byte), options: Vec::new(), ..item });
                as_classes.put(&mut contents, location, false);
                let far = match location {
                    None if !is_constant => 0.6 * prices.memory * if item.is_invariant { 1.0 } else { 1.5 },
                    Some(STACK) => prices.pop,
                    _ => 0.0,
                };
                let reach = |wish: &&Wish| {
                    let renamed = Wish { word: wish.word.map(|byte| Byte(program.class(byte))), offset: 0, ..**wish };
                    f64::from(wish.weight)
                        * (distance(&contents, &renamed, prices) + far * if wish.is_word() { 2.0 } else { 1.0 })
                };
                let in_the_way = demands
                    .overwritten
                    .iter()
                    .filter(|(cells, class, _)| cells & item.cells(location) != 0 && !classes.contains(class));
                let evictions =
                    in_the_way.map(|entry| entry.2).fold(0.0, f64::max) * if is_constant { 3.0 } else { 2.0 };
                let halves = word
                    .iter()
                    .filter(|&&byte| byte != Byte::NONE)
                    .zip([location.map(|cell| cell + usize::from(word[1] != Byte::NONE)), location]);
                wishes.iter().take(64).map(reach).sum::<f64>()
                    + evictions * prices.copy
                    + halves.map(|(&byte, cell)| entry(byte, cell)).sum::<f64>()
            };
            let mut options: Vec<_> =
                each(places).map(Some).chain([None]).map(|location| (location, cost(location))).collect();
            options.sort_by(|a, b| a.1.total_cmp(&b.1));
            item.options = options;
            item
        };
        let gain = |item: &Item| {
            item.options.iter().find(|option| option.0.is_none()).map_or(0.0, |home| home.1 - item.options[0].1)
        };
        let mut items: Vec<Item> = words.iter().map(item).collect();
        items.sort_by(|a, b| gain(b).total_cmp(&gain(a)));
        items.truncate(MOST_ITEMS);
        Self { items }
    }

    /// The locations of a loop's items.
    pub fn loop_locations(file: &File) -> Cells {
        GENERAL | file.index | both(STACK) | if file.has_exx { ALTERNATES } else { 0 }
    }

    /// Drops the locations that only a word can have.
    pub fn restrict_bytes(&mut self, file: &File) {
        let allowed = |cell: usize| cell >= ALTERNATE || file.bytes >> cell & 1 != 0;
        for item in self.items.iter_mut().filter(|item| item.word[1] == Byte::NONE) {
            item.options.retain(|option| option.0.is_none_or(allowed));
        }
    }

    /// Up to `count` of the cheapest solutions, cheapest first.
    pub fn solve(&self, count: usize) -> Vec<Choice> {
        let mut least = vec![0.0; self.items.len() + 1];
        (0..self.items.len()).rev().for_each(|at| least[at] = least[at + 1] + self.items[at].options[0].1);
        let mut best: Vec<(f64, Vec<Option<usize>>)> = Vec::new();
        let mut pending = vec![(0.0, 0, Vec::new())];
        for visit in 0.. {
            let Some((cost, taken, locations)) =
                pending.pop().filter(|_| visit < MOST_VISITS * count / 8 + 64 || best.is_empty())
            else {
                break;
            };
            if best.len() == count && cost + least[locations.len()] >= best[count - 1].0 {
                continue;
            }
            let Some(item) = self.items.get(locations.len()) else {
                best.insert(best.partition_point(|known| known.0 <= cost), (cost, locations));
                best.truncate(count);
                continue;
            };
            for &(location, price) in item.options.iter().rev().filter(|option| item.cells(option.0) & taken == 0) {
                pending.push((cost + price, taken | item.cells(location), [&locations[..], &[location]].concat()));
            }
        }
        best.into_iter().map(|(_, locations)| Choice { locations, clean: 0 }).collect()
    }

    pub fn contents(&self, choice: &Choice) -> Contents {
        let mut contents = Contents::default();
        for (at, (item, &location)) in self.items.iter().zip(&choice.locations).enumerate() {
            item.put(&mut contents, location, choice.clean >> at & 1 != 0);
        }
        contents
    }

    fn cost(&self, choice: &Choice) -> f64 {
        let price = |(item, location): (&Item, &Option<usize>)| {
            item.options.iter().find(|option| option.0 == *location).map_or(1e12, |option| option.1)
        };
        self.items.iter().zip(&choice.locations).map(price).sum()
    }

    /// The choices one change away, most promising first: an item moves, and those in its way take the best place left.
    fn neighbours(&self, choice: &Choice) -> Vec<Choice> {
        let mut found = Vec::new();
        for (at, item) in self.items.iter().enumerate() {
            for &(location, _) in item.options.iter().filter(|option| option.0 != choice.locations[at]) {
                let mut next = Choice { locations: choice.locations.clone(), clean: choice.clean & !(1 << at) };
                next.locations[at] = location;
                let is_displaced = |&other: &usize| {
                    other != at && self.items[other].cells(choice.locations[other]) & item.cells(location) != 0
                };
                let displaced: Vec<usize> = (0..self.items.len()).filter(is_displaced).collect();
                displaced.iter().for_each(|&other| next.locations[other] = None);
                for other in displaced {
                    let taken = self
                        .items
                        .iter()
                        .zip(&next.locations)
                        .fold(0, |all, (item, &location)| all | item.cells(location));
                    let fits = |option: &&(Option<usize>, f64)| self.items[other].cells(option.0) & taken == 0;
                    next.locations[other] = self.items[other].options.iter().find(fits).and_then(|option| option.0);
                }
                found.push(next);
            }
            if item.is_invariant && item.word[0].is_computed() && choice.locations[at].is_some() {
                found.push(Choice { clean: choice.clean ^ 1 << at, ..choice.clone() });
            }
        }
        found.sort_by_cached_key(|next| {
            super::edges::ordered(self.cost(next) * if next.locations == choice.locations { 1.3 } else { 1.0 })
        });
        found
    }

    /// Tries the `seeds` cheapest solutions, and then the neighbours of the best so far. `attempt` says whether a choice is
    /// the best so far, and whether to go on.
    pub fn refine(&self, seeds: usize, mut attempt: impl FnMut(&Contents) -> (bool, bool)) -> Contents {
        let mut queue = self.solve(seeds);
        let (mut best, mut tried, mut is_explored) = (queue[0].clone(), FxHashSet::default(), false);
        let mut seeds = queue.len();
        queue.reverse();
        loop {
            if seeds == 0 && !std::mem::replace(&mut is_explored, true) {
                queue = self.neighbours(&best);
                queue.reverse();
            }
            let Some(choice) = queue.pop() else { break };
            seeds = seeds.saturating_sub(1);
            let contents = self.contents(&choice);
            let (is_best, goes_on) = if tried.insert(contents) { attempt(&contents) } else { (false, true) };
            if is_best {
                (best, is_explored) = (choice, false);
            }
            if !goes_on {
                break;
            }
        }
        self.contents(&best)
    }
}
