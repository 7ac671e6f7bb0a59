//! The keywords round a definition, a parameter or a call. Few of them bear on what the code means.

use flagmir_mir::{Extension, Inline, Linkage, Param, Result, Role, Type};
use rustc_hash::FxHashMap;

use super::cursor::Cursor;
use super::types::Types;

/// How a function or global is linked.
#[derive(Clone, Copy)]
pub(super) struct Binding<'a> {
    pub linkage: Linkage,
    /// It may be left out if nothing here uses it.
    pub is_discardable: bool,
    /// A keyword that we refuse, once the symbol is needed.
    pub refused: Option<&'a str>,
}

impl<'a> Binding<'a> {
    pub fn parse(cursor: &mut Cursor<'a>) -> Result<Self> {
        let mut binding = Self { linkage: Linkage::Public, is_discardable: false, refused: None };
        let is_same_everywhere = cursor.peek_word() == "linkonce_odr";
        loop {
            let word = cursor.peek_word();
            match word {
                "private" | "internal" => (binding.linkage, binding.is_discardable) = (Linkage::Private, true),
                "linkonce" | "linkonce_odr" => (binding.linkage, binding.is_discardable) = (Linkage::Weak, true),
                "weak" | "weak_odr" | "common" => binding.linkage = Linkage::Weak,
                "available_externally" => binding.linkage = Linkage::Import,
                "hidden" if binding.linkage == Linkage::Public => binding.linkage = Linkage::Hidden,
                "extern_weak" | "appending" | "thread_local" => binding.refused = Some(word),
                "external"
                | "hidden"
                | "protected"
                | "default"
                | "dso_local"
                | "dso_preemptable"
                | "dllimport"
                | "dllexport"
                | "unnamed_addr"
                | "local_unnamed_addr"
                | "externally_initialized" => {}
                _ => return Ok(binding),
            }
            cursor.pass(word);
            cursor.skip_parentheses()?;
            // Nothing can tell our own copy of such a constant from a shared one.
            if is_same_everywhere && word == "unnamed_addr" && cursor.peek_word() == "constant" {
                binding.linkage = Linkage::Private;
            }
        }
    }
}

/// A calling convention.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Convention<'a> {
    Default,
    Named(&'static str),
    /// One that no target has. The default will do in its place if no other module can tell.
    Internal(&'a str),
}

impl<'a> Convention<'a> {
    pub fn parse(cursor: &mut Cursor<'a>) -> Result<Self> {
        let word = cursor.peek_word();
        let convention = match word {
            "ccc" | "fastcc" => Self::Default,
            "win64cc" => Self::Named("win64"),
            "x86_64_sysvcc" => Self::Named("sysv"),
            "coldcc" | "preserve_mostcc" | "preserve_allcc" | "preserve_nonecc" => Self::Internal(word),
            _ if word.ends_with("cc") || word.starts_with("cc") => {
                return Err(cursor.unsupported(format!("the calling convention `{word}`")));
            }
            _ => return Ok(Self::Default),
        };
        cursor.pass(word);
        Ok(convention)
    }
}

/// Reads the attributes of a parameter or result into a [`Param`], whose type is left for the caller to set.
pub(super) fn parse_param<'a>(cursor: &mut Cursor<'a>, types: &mut Types<'a>) -> Result<Param> {
    let (mut param, mut given_align) = (Param::from(Type::Ptr), None);
    loop {
        let word = cursor.peek_word();
        match word {
            "zeroext" => param.extension = Extension::Zero,
            "signext" => param.extension = Extension::Sign,
            "noalias" => param.noalias = true,
            "sret" => param.role = Role::StructReturn,
            "align" => {
                cursor.pass(word);
                let is_enclosed = cursor.eat(b'(');
                given_align = Some(cursor.number::<u64>()?);
                if is_enclosed {
                    cursor.expect(b')')?;
                }
                continue;
            }
            // Arm's convention gives a structure on the stack this much anyway.
            "alignstack" => {
                let start = *cursor;
                cursor.pass(word);
                cursor.expect(b'(')?;
                if cursor.number::<u64>()? != 8 {
                    return Err(start.unsupported("the attribute `alignstack` with a value other than 8"));
                }
                cursor.expect(b')')?;
                continue;
            }
            "byval" => {
                cursor.pass(word);
                cursor.expect(b'(')?;
                let ty = types.parse(cursor)?;
                param.role = Role::ByVal { size: narrow(types[ty].size), align: narrow(types[ty].align) };
                cursor.expect(b')')?;
                continue;
            }
            "inreg" | "nest" | "inalloca" | "preallocated" | "swiftself" | "swiftasync" | "swifterror" => {
                return Err(cursor.unsupported(format!("the attribute `{word}`")));
            }
            "noundef"
            | "nonnull"
            | "nocapture"
            | "captures"
            | "readonly"
            | "readnone"
            | "writeonly"
            | "writable"
            | "dereferenceable"
            | "dereferenceable_or_null"
            | "range"
            | "returned"
            | "immarg"
            | "nofree"
            | "nofpclass"
            | "initializes"
            | "dead_on_unwind"
            | "dead_on_return"
            | "allocalign"
            | "allocptr"
            | "elementtype"
            | "byref"
            | "noext"
            | "nofreeobj" => {}
            "" if cursor.peek() == b'"' => {
                string_attribute(cursor)?;
                continue;
            }
            _ => break,
        }
        cursor.pass(word);
        cursor.skip_parentheses()?;
    }
    if let (Role::ByVal { align, .. }, Some(given)) = (&mut param.role, given_align) {
        *align = narrow(given);
    }
    Ok(param)
}

/// A size or an alignment. The verifier refuses one that had to be cut.
pub(super) fn narrow(bytes: u64) -> u32 {
    bytes.try_into().unwrap_or(u32::MAX)
}

/// The key of `"key"` or `"key"="value"`.
fn string_attribute<'a>(cursor: &mut Cursor<'a>) -> Result<&'a str> {
    let key = cursor.string()?;
    if cursor.eat(b'=') {
        cursor.string()?;
    }
    Ok(key)
}

/// Refuses a section in which mere presence could have an effect, such as that of a constructor.
pub(super) fn check_section(cursor: &mut Cursor) -> Result<()> {
    let start = *cursor;
    let name = cursor.string()?;
    let family = name.strip_prefix('.').and_then(|name| name.split(['.', '_']).next());
    match family {
        Some("text" | "data" | "rodata" | "bss" | "debug") => Ok(()),
        _ => Err(start.unsupported(format!("`section \"{name}\"`"))),
    }
}

/// The attributes of a function or a call.
#[derive(Clone, Copy, Default)]
pub(super) struct FunctionAttributes<'a> {
    inline: Inline,
    is_unoptimised: bool,
    refused: Option<&'a str>,
}

pub(super) type Groups<'a> = FxHashMap<&'a str, FunctionAttributes<'a>>;

impl<'a> FunctionAttributes<'a> {
    /// Reads up to the end of the line, a comma or a bracket.
    pub fn parse(cursor: &mut Cursor<'a>, groups: &Groups<'a>) -> Result<Self> {
        let mut all = Self::default();
        while cursor.line_continues() && !matches!(cursor.peek(), b',' | b'{' | b'}' | b'[') {
            let word = match cursor.peek() {
                b'#' => {
                    let group = groups.get(cursor.name(b'#')?).copied().unwrap_or_default();
                    all.inline = if group.inline == Inline::Auto { all.inline } else { group.inline };
                    all.is_unoptimised |= group.is_unoptimised;
                    all.refused = all.refused.or(group.refused);
                    continue;
                }
                b'"' => string_attribute(cursor)?,
                // The labels of an `invoke`.
                _ if cursor.peek_word() == "to" => break,
                _ => {
                    let word = cursor.peek_word();
                    cursor.skip_token()?;
                    word
                }
            };
            match word {
                "noinline" => all.inline = Inline::Never,
                "alwaysinline" => all.inline = Inline::Always,
                "optnone" => all.is_unoptimised = true,
                "section" => check_section(cursor)?,
                "naked"
                | "returns_twice"
                | "gc"
                | "prefix"
                | "prologue"
                | "presplitcoroutine"
                | "interrupt"
                | "signal"
                | "no_caller_saved_registers"
                | "stackrealign" => all.refused = Some(word),
                _ => {}
            }
            cursor.skip_parentheses()?;
        }
        Ok(all)
    }

    /// Like [`FunctionAttributes::parse`], for code that is needed.
    pub fn parse_supported(cursor: &mut Cursor<'a>, groups: &Groups<'a>) -> Result<Self> {
        let start = *cursor;
        let all = Self::parse(cursor, groups)?;
        all.refused.map_or(Ok(all), |name| Err(start.unsupported(format!("the attribute `{name}`"))))
    }

    /// clang at `-O0` marks every function `noinline`, which is then no wish of its author's.
    pub fn inline(self) -> Inline {
        if self.is_unoptimised { Inline::Auto } else { self.inline }
    }
}
