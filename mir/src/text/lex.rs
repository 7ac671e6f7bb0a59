//! Splits text into tokens, and offers them to the parser one at a time.

use std::borrow::Cow;

use crate::{Error, Place, Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Word,
    /// `%name`
    Value,
    /// `@name` or `@"name"`
    Symbol,
    /// `$name`
    Slot,
    Number,
    String,
    Punctuation,
    Newline,
    End,
    Invalid,
}

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    /// The whole spelling, sigil and quotes included.
    pub text: &'a str,
    pub place: Place,
}

#[derive(Clone)]
pub(super) struct Tokens<'a> {
    rest: &'a str,
    place: Place,
    pub next: Token<'a>,
}

pub(super) fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'.'
}

/// A decimal or `0x` integer, perhaps negative, that fits 128 bits signed or unsigned: its sign and its magnitude.
pub(super) fn parse_integer(text: &str) -> Option<(bool, u128)> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let magnitude = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u128::from_str_radix(hex, 16));
    Some((text.starts_with('-'), magnitude.ok()?))
}

/// The length of the string that starts `bytes`, if it ends on its line.
fn string_length(bytes: &[u8]) -> Option<usize> {
    let end = bytes[1..].iter().position(|&byte| byte == b'"' || byte == b'\n')? + 1;
    (bytes[end] == b'"').then_some(end + 1)
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        let place = Place::new(1, 1);
        let next = Token { kind: Kind::Newline, text: "", place };
        Self { rest: text, place, next }
    }

    fn consume(&mut self, length: usize) -> &'a str {
        let text;
        (text, self.rest) = self.rest.split_at(length);
        self.place.column += text.chars().count() as u32;
        text
    }

    fn scan(&mut self) -> Token<'a> {
        self.consume(self.rest.len() - self.rest.trim_start_matches(|c: char| c != '\n' && c.is_whitespace()).len());
        if self.rest.starts_with(';') {
            self.consume(self.rest.find('\n').unwrap_or(self.rest.len()));
        }
        let (bytes, place) = (self.rest.as_bytes(), self.place);
        let name_from = |start: usize| start + bytes[start..].iter().take_while(|&&byte| is_name_byte(byte)).count();
        let (kind, length) = match bytes {
            [] => (Kind::End, 0),
            [b'\n', ..] => (Kind::Newline, 1),
            [b'-', b'>', ..] => (Kind::Punctuation, 2),
            [b'"', ..] => string_length(bytes).map_or((Kind::Invalid, 1), |length| (Kind::String, length)),
            [b'@', b'"', ..] => {
                string_length(&bytes[1..]).map_or((Kind::Invalid, 2), |length| (Kind::Symbol, length + 1))
            }
            [b'@', next, ..] if is_name_byte(*next) => (Kind::Symbol, name_from(1)),
            [b'%', next, ..] if is_name_byte(*next) => (Kind::Value, name_from(1)),
            [b'$', next, ..] if is_name_byte(*next) => (Kind::Slot, name_from(1)),
            [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..] => {
                let end = name_from(1);
                let in_exponent =
                    matches!(bytes[end - 1..], [b'e' | b'E', b'-' | b'+', ..]) && !bytes[..end].contains(&b'x');
                (Kind::Number, if in_exponent { name_from(end + 1) } else { end })
            }
            [first, ..] if is_name_byte(*first) => (Kind::Word, name_from(1)),
            [first, ..] if b"(){}[],:=+-*".contains(first) => (Kind::Punctuation, 1),
            _ => (Kind::Invalid, self.rest.chars().next().map_or(1, char::len_utf8)),
        };
        let text = self.consume(length);
        if kind == Kind::Newline {
            self.place = Place::new(place.line + 1, 1);
        }
        Token { kind, text, place }
    }

    /// A line goes on after a comma or an opening parenthesis.
    pub fn advance(&mut self) -> Token<'a> {
        let token = self.next;
        self.next = self.scan();
        while self.next.kind == Kind::Newline && matches!(token.text, "," | "(") {
            self.next = self.scan();
        }
        token
    }

    pub fn after_next(&self) -> Token<'a> {
        self.clone().scan()
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.next.text == text;
        if found {
            self.advance();
        }
        found
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = match self.next.kind {
            Kind::Newline => "the end of the line".to_owned(),
            Kind::End => "the end of the file".to_owned(),
            _ => format!("`{}`", self.next.text.escape_debug()),
        };
        Error::new(format!("expected {what}, found {found}")).at(self.next.place)
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    pub fn take(&mut self, kind: Kind, what: &str) -> Result<Token<'a>> {
        if self.next.kind == kind { Ok(self.advance()) } else { Err(self.expected(what)) }
    }

    /// Takes the next token if `meaning` knows it.
    pub fn take_as<T>(&mut self, what: &str, meaning: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let known = meaning(self.next.text).ok_or_else(|| self.expected(what))?;
        self.advance();
        Ok(known)
    }

    pub fn number<T: TryFrom<i128>>(&mut self, what: &str) -> Result<T> {
        self.take_as(what, |text| {
            let (negative, magnitude) = parse_integer(text)?;
            let magnitude = i128::try_from(magnitude).ok()?;
            T::try_from(if negative { -magnitude } else { magnitude }).ok()
        })
    }

    /// An optional `+ 8`, `- 8` or `-8`.
    pub fn displacement<T: TryFrom<i128>>(&mut self) -> Result<T> {
        let place = self.next.place;
        let value: i128 = match () {
            _ if self.next.kind == Kind::Number || self.eat("+") => self.number("an offset")?,
            _ if self.eat("-") => -self.number("an offset")?,
            _ => 0,
        };
        T::try_from(value).map_err(|_| Error::new("the offset is too large").at(place))
    }

    pub fn at_line_end(&self) -> bool {
        matches!(self.next.kind, Kind::Newline | Kind::End)
    }

    pub fn end_line(&mut self) -> Result<()> {
        if !self.at_line_end() {
            return Err(self.expected("the end of the line"));
        }
        self.skip_newlines();
        Ok(())
    }

    pub fn skip_newlines(&mut self) {
        while self.next.kind == Kind::Newline {
            self.advance();
        }
    }
}

impl<'a> Token<'a> {
    /// The bytes of a string, in which `\` and two hexadecimal digits stand for any byte.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        let mut parts = self.text.trim_start_matches('@').trim_matches('"').split('\\');
        let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
        for part in parts {
            let digits = part.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
            let Some(byte) = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) else {
                bail!(at self.place, "`\\` must be followed by two hexadecimal digits");
            };
            bytes.push(byte);
            bytes.extend_from_slice(&part.as_bytes()[2..]);
        }
        Ok(bytes)
    }

    /// What a symbol or a string spells.
    pub fn name(&self) -> Result<Cow<'a, str>> {
        if !self.text.ends_with('"') {
            return Ok(Cow::Borrowed(&self.text[1..]));
        }
        String::from_utf8(self.bytes()?).map(Cow::Owned).map_err(|_| Error::new("a name must be UTF-8").at(self.place))
    }
}
