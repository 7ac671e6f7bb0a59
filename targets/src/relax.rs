//! Branch relaxation: gives each label an address, and each branch the shortest form that reaches.

use std::ops::RangeInclusive;

#[derive(Clone, Debug)]
pub(crate) enum Piece {
    Bytes(u32),
    Label(u32),
    Align(u32),
    /// `reach` is the short form's, from the branch's first byte.
    Branch {
        to: u32,
        short: u32,
        long: u32,
        reach: RangeInclusive<i64>,
        is_long: bool,
    },
}

/// How much room alignment takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Padding {
    Exact,
    /// As much as it can: for assembly text, where another assembler decides the addresses.
    Most,
}

/// Sets each branch's `is_long`, and gives the labels' addresses. Branches only ever grow, so this ends.
pub(crate) fn relax(pieces: &mut [Piece], label_count: usize, padding: Padding) -> Vec<u32> {
    let size = |piece: &Piece, at: u32| match *piece {
        Piece::Bytes(count) => count,
        Piece::Label(_) => 0,
        Piece::Align(to) if padding == Padding::Exact => at.next_multiple_of(to) - at,
        Piece::Align(to) => to - 1,
        Piece::Branch { short, long, is_long, .. } => {
            if is_long {
                long
            } else {
                short
            }
        }
    };
    let mut addresses = vec![0; label_count];
    loop {
        let mut at = 0;
        for piece in pieces.iter() {
            if let Piece::Label(label) = *piece {
                addresses[label as usize] = at;
            }
            at += size(piece, at);
        }
        let (mut at, mut grew) = (0, false);
        for piece in pieces.iter_mut() {
            let next = at + size(piece, at);
            if let Piece::Branch { to, reach, is_long: is_long @ false, .. } = piece {
                *is_long = !reach.contains(&(i64::from(addresses[*to as usize]) - i64::from(at)));
                grew |= *is_long;
            }
            at = next;
        }
        if !grew {
            return addresses;
        }
    }
}
