//! Changes text by words and lines, so that far more of it stays valid than when bytes change.

use flagmir_testkit::random::Dice;

/// Words that can stand for each other.
const KINDS: [&str; 11] = [
    "i1 i2 i8 i16 i24 i32 i33 i64 i65 i128 i200 i256",
    "ptr i64 f64 f32 double float v2i64 v4i32 v2f64 v8i64 v4i1 v16i8",
    "add sub mul udiv sdiv urem srem and or xor shl lshr ashr rotl rotr",
    "eq ne ult ule ugt uge slt sle sgt sge",
    "zext sext trunc bitcast ptrtoint inttoptr sitof uitof ftosi ftoui sitofp fptoui",
    "clz ctz popcnt bswap opaque",
    "0 1 -1 2 7 8 63 64 127 255 256 4096 65536 2147483647 -2147483648 4294967296 9223372036854775807 -9223372036854775808",
    "rax rcx rdx rbx rsp rbp rsi r11 xmm0 xmm16 k0 k1",
    "x0 x16 x17 x18 x29 x30 sp xzr v0 v31",
    "private public weak hidden internal",
    "noalias signext zeroext sret inline noinline volatile",
];

fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "%@$._-".contains(letter)
}

fn change_word(text: &str, dice: &mut Dice) -> Option<String> {
    let words: Vec<&str> = text.split(|letter| !is_in_word(letter)).filter(|word| !word.is_empty()).collect();
    let old = *words.get(dice.below(words.len().max(1) as u32) as usize)?;
    let is_number = old.parse::<i128>().is_ok();
    let kinds = KINDS.map(|kind| kind.split(' ').collect::<Vec<_>>());
    let kind = kinds.iter().filter(|kind| kind.contains(&if is_number { "0" } else { old })).collect::<Vec<_>>();
    let alike: Vec<&str> = words.iter().copied().filter(|word| word[..1] == old[..1]).collect();
    let new = match dice.below(10) {
        0 => dice.pick(&kinds[6]),
        1..=7 if !kind.is_empty() => {
            let kind = dice.pick(&kind);
            dice.pick(kind)
        }
        _ => dice.pick(&alike),
    };
    let start = old.as_ptr().addr() - text.as_ptr().addr();
    let is_everywhere = dice.percent(if kind.is_empty() || is_number { 5 } else { 60 });
    Some(if is_everywhere {
        text.replace(old, new)
    } else {
        [&text[..start], new, &text[start + old.len()..]].concat()
    })
}

fn change_line(text: &str, dice: &mut Dice) -> String {
    let mut lines: Vec<&str> = text.split('\n').collect();
    let [first, second] = [(); 2].map(|()| dice.below(lines.len() as u32) as usize);
    match dice.below(3) {
        0 => _ = lines.remove(first),
        1 => lines.insert(first, lines[second]),
        _ => lines.swap(first, first.saturating_sub(1)),
    }
    lines.join("\n")
}

/// A mutator for libFuzzer, which sometimes leaves the work to libFuzzer's own.
pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut dice = Dice(seed.into());
    let changed = str::from_utf8(&data[..size]).ok().and_then(|text| match dice.below(10) {
        0 => None,
        1 | 2 => Some(change_line(text, &mut dice)),
        _ => change_word(text, &mut dice),
    });
    match changed.filter(|text| text.len() <= max_size) {
        Some(text) => {
            data[..text.len()].copy_from_slice(text.as_bytes());
            text.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}
