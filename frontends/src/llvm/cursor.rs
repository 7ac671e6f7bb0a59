//! A position in the text, which always rests at the start of a token.

use std::borrow::Cow;

use flagmir_mir::{Error, Place, Result};

const fn byte_set(bytes: &[u8]) -> [bool; 256] {
    let (mut set, mut index) = ([false; 256], 0);
    while index < bytes.len() {
        set[bytes[index] as usize] = true;
        index += 1;
    }
    set
}

static IN_WORD: [bool; 256] = byte_set(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.$-+");
static STRUCTURAL: [bool; 256] = byte_set(b"\n\";/()[]{}");

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    text: &'a str,
    at: usize,
    line: u32,
    line_start: usize,
    starts_line: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut cursor = Self { text, at: 0, line: 1, line_start: 0, starts_line: true };
        cursor.advance(0);
        cursor
    }

    #[inline]
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// The next byte, or 0 at the end.
    #[inline]
    pub fn peek(&self) -> u8 {
        self.text.as_bytes().get(self.at).copied().unwrap_or(0)
    }

    pub fn is_at_end(&self) -> bool {
        self.at == self.text.len()
    }

    /// Whether the line of the last token has another.
    #[inline]
    pub fn line_continues(&self) -> bool {
        !self.starts_line && !self.is_at_end()
    }

    pub fn rest_of_line(&self) -> &'a str {
        let rest = &self.text[self.at..];
        rest.find('\n').map_or(rest, |end| &rest[..end])
    }

    pub fn place(&self) -> Place {
        let before = &self.text[self.line_start..self.at];
        let before = if before.is_ascii() { before.len() } else { before.chars().count() };
        Place::new(self.line, before as u32 + 1)
    }

    /// Moves over `length` bytes, and then over spaces and comments.
    #[inline(always)]
    fn advance(&mut self, length: usize) {
        self.at += length;
        self.starts_line = false;
        self.at += usize::from(self.peek() == b' ');
        if matches!(self.peek(), 0..=b' ' | b';' | b'/') {
            self.skip_spaces();
        }
    }

    fn skip_spaces(&mut self) {
        loop {
            match self.peek() {
                b' ' | b'\t' | b'\r' => {
                    self.at += self.rest().iter().skip(1).take_while(|&&byte| byte == b' ').count() + 1
                }
                b'\n' => self.pass_newline(),
                b';' => self.at += self.rest_of_line().len(),
                b'/' if self.rest().starts_with(b"/*") => self.pass_block_comment(),
                _ => return,
            }
        }
    }

    fn pass_block_comment(&mut self) {
        self.at += 2;
        while !self.is_at_end() && !self.rest().starts_with(b"*/") {
            if self.peek() == b'\n' { self.pass_newline() } else { self.at += 1 }
        }
        self.at = (self.at + 2).min(self.text.len());
    }

    fn pass_newline(&mut self) {
        self.at += 1;
        (self.line, self.line_start, self.starts_line) = (self.line + 1, self.at, true);
    }

    #[inline(always)]
    pub fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == byte;
        if is_next {
            self.advance(1);
        }
        is_next
    }

    #[inline(always)]
    pub fn expect(&mut self, byte: u8) -> Result<()> {
        if self.eat(byte) { Ok(()) } else { Err(self.expected_byte(byte)) }
    }

    #[cold]
    fn expected_byte(&self, byte: u8) -> Error {
        self.expected(&format!("`{}`", byte as char))
    }

    /// Takes a comma, unless it leads to an instruction's metadata.
    #[inline]
    pub fn eat_list_comma(&mut self) -> bool {
        let mut after = *self;
        let continues = after.eat(b',') && after.peek() != b'!';
        if continues {
            *self = after;
        }
        continues
    }

    /// The keyword or number that is next, or nothing.
    #[inline]
    pub fn peek_word(&self) -> &'a str {
        let length = self.rest().iter().position(|&byte| !IN_WORD[usize::from(byte)]).unwrap_or(self.rest().len());
        &self.text[self.at..self.at + length]
    }

    /// Moves over what [`Cursor::peek_word`] has just given.
    #[inline]
    pub fn pass(&mut self, word: &str) {
        self.advance(word.len());
    }

    #[inline]
    pub fn word(&mut self) -> &'a str {
        let word = self.peek_word();
        if !word.is_empty() {
            self.pass(word);
        }
        word
    }

    #[inline]
    pub fn eat_word(&mut self, word: &str) -> bool {
        let after = self.rest().strip_prefix(word.as_bytes());
        let is_next = after.is_some_and(|after| !after.first().is_some_and(|&byte| IN_WORD[usize::from(byte)]));
        if is_next {
            self.pass(word);
        }
        is_next
    }

    pub fn expect_word(&mut self, word: &str) -> Result<()> {
        if self.eat_word(word) { Ok(()) } else { Err(self.expected(&format!("`{word}`"))) }
    }

    pub fn number<N: std::str::FromStr>(&mut self) -> Result<N> {
        let word = self.peek_word();
        let number = word.parse().map_err(|_| self.expected("a number in range"))?;
        self.pass(word);
        Ok(number)
    }

    /// Takes a word that is a number of a few digits, as most names and constants are.
    #[inline]
    pub fn small_number(&mut self) -> Option<u32> {
        let mut number = 0;
        for (length, &byte) in self.rest().iter().enumerate().take(10) {
            match byte {
                b'0'..=b'9' if length < 9 => number = number * 10 + u32::from(byte - b'0'),
                _ if length == 0 || IN_WORD[usize::from(byte)] => break,
                _ => {
                    self.advance(length);
                    return Some(number);
                }
            }
        }
        None
    }

    /// What is between quotes, still escaped.
    pub fn string(&mut self) -> Result<&'a str> {
        let content = self.rest().strip_prefix(b"\"").ok_or_else(|| self.expected("a string"))?;
        let end = content.iter().position(|&byte| byte == b'"' || byte == b'\n').filter(|&end| content[end] == b'"');
        let length = end.ok_or_else(|| self.error("this string does not end on its line"))?;
        let string = &self.text[self.at + 1..][..length];
        self.advance(length + 2);
        Ok(string)
    }

    /// A word or a string.
    #[inline]
    pub fn bare_name(&mut self) -> Result<&'a str> {
        if self.peek() == b'"' {
            return self.string();
        }
        Some(self.word()).filter(|word| !word.is_empty()).ok_or_else(|| self.expected("a name"))
    }

    #[inline]
    pub fn name(&mut self, sigil: u8) -> Result<&'a str> {
        self.expect(sigil)?;
        self.bare_name()
    }

    pub fn skip_line(&mut self) {
        self.advance(self.rest_of_line().len());
    }

    /// Moves to the next line that is not inside brackets, or to a closing bracket that was opened earlier.
    pub fn skip_statement(&mut self) {
        self.skip_nested(b'\n');
    }

    /// Moves over a parenthesised list, if one is next.
    pub fn skip_parentheses(&mut self) -> Result<()> {
        if !self.eat(b'(') {
            return Ok(());
        }
        self.skip_nested(b')');
        self.expect(b')')
    }

    fn skip_nested(&mut self, end: u8) {
        let mut depth = 0usize;
        loop {
            let rest = self.rest();
            self.at += rest.iter().position(|&byte| STRUCTURAL[usize::from(byte)]).unwrap_or(rest.len());
            match self.peek() {
                0 => break,
                b')' | b']' | b'}' if depth == 0 => break,
                byte if byte == end && depth == 0 => break,
                b'\n' => self.pass_newline(),
                b';' => self.at += self.rest_of_line().len(),
                b'/' if self.rest().starts_with(b"/*") => self.pass_block_comment(),
                b'/' => self.at += 1,
                b'"' => {
                    self.at += 1;
                    self.at += self.rest().iter().take_while(|&&byte| byte != b'"' && byte != b'\n').count();
                    self.at += usize::from(self.peek() == b'"');
                }
                byte => {
                    depth = if matches!(byte, b'(' | b'[' | b'{') { depth + 1 } else { depth - 1 };
                    self.at += 1;
                }
            }
        }
        self.advance(0);
    }

    /// Moves over one word, string or character.
    pub fn skip_token(&mut self) -> Result<()> {
        if self.peek() == b'"' {
            self.string()?;
        } else if self.word().is_empty() {
            let next = self.text[self.at..].chars().next().ok_or_else(|| self.expected("more"))?;
            self.advance(next.len_utf8());
        }
        Ok(())
    }

    #[cold]
    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::new(message).at(self.place())
    }

    #[cold]
    pub fn expected(&self, what: &str) -> Error {
        let found = match (self.peek_word(), self.text[self.at..].chars().next()) {
            (_, None) => "the end of the text".to_owned(),
            ("", Some(next)) => format!("`{}`", next.escape_debug()),
            (word, _) => format!("`{word}`"),
        };
        self.error(format!("expected {what}, but found {found}"))
    }

    #[cold]
    pub fn unsupported(&self, what: impl std::fmt::Display) -> Error {
        self.error(format!("{what} is not supported"))
    }
}

/// The bytes of a string or a name, in which `\\` is a backslash and `\41` is `A`.
pub(super) fn unescape(text: &str) -> Cow<'_, [u8]> {
    if !text.contains('\\') {
        return text.as_bytes().into();
    }
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let (mut bytes, mut rest) = (Vec::with_capacity(text.len()), text.as_bytes());
    loop {
        let (byte, length) = match rest {
            [] => return bytes.into(),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', high, low, ..] if let (Some(high), Some(low)) = (digit(high), digit(low)) => {
                ((high * 16 + low) as u8, 3)
            }
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
