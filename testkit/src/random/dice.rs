//! The source of choices. It is SplitMix64, written out so that a seed means the same with any version of any crate.

#[derive(Clone)]
pub struct Dice(pub u64);

impl Dice {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: u32) -> u32 {
        (self.bits() % u64::from(limit)) as u32
    }

    /// Both ends included.
    pub fn between(&mut self, least: u32, most: u32) -> u32 {
        least + self.below(most.max(least) - least + 1)
    }

    pub fn percent(&mut self, chance: u32) -> bool {
        self.below(100) < chance
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize].clone()
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|at| items.swap(at, self.below(at as u32 + 1) as usize));
    }

    /// An integer that is often at an edge of this width.
    pub fn integer(&mut self, width: u16) -> i128 {
        let width = u32::from(width.min(128));
        let nudge = i128::from(self.below(3)) - 1;
        match self.below(12) {
            0..=2 => nudge,
            3 | 4 => i128::from(self.below(20)) - 4,
            5 => (1i128 << (width - 1)).wrapping_add(nudge),
            6 | 7 => (1i128 << self.below(width)).wrapping_add(nudge),
            8 => -1 << self.below(width),
            9 => i128::from(self.pick(&[width, width / 2, 8, 32, 64, 128, 256, 1 << 31])) + nudge,
            10 => (self.bits() >> self.below(64)).into(),
            _ => i128::from(self.bits()) << 64 | i128::from(self.bits()),
        }
    }

    pub fn float(&mut self) -> f64 {
        let magnitude = match self.below(6) {
            0 => self.pick(&[0.0, 0.5, 1.0, f64::INFINITY, f64::NAN, f64::MAX, 5e-324, 1e-45, 3.4e38]),
            1 => 2f64.powi(self.pick(&[7, 8, 15, 16, 24, 31, 32, 53, 63, 64, 127])) + self.pick(&[0.0, -1.0, -0.5]),
            2 => f64::from_bits(self.bits()),
            3 => (self.bits() >> self.below(64)) as f64,
            _ => f64::from(self.below(1000)) / 8.0,
        };
        if self.percent(35) { -magnitude } else { magnitude }
    }

    /// Bytes with runs of ones and zeros, along which carries travel.
    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        let ones = self.pick(&[5, 20, 60]);
        let word = |_| match self.below(100) {
            roll if roll < ones => u64::MAX,
            roll if roll < 65 => self.bits(),
            roll if roll < 95 => self.integer(64) as u64,
            _ => self.float().to_bits(),
        };
        (0..count.div_ceil(8)).map(word).flat_map(u64::to_le_bytes).take(count).collect()
    }
}
