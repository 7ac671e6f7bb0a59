//! Signatures, calls and returns.
//!
//! A wide integer is passed as its words, lowest first. If the results then need more registers than there are, all of
//! them go to memory, laid out as a C structure, through a new first parameter.

use flagmir_mir::{Emit, Extension, Inst, Param, Role, Signature, SlotKind, Type, Value, Values};

use super::{Splitter, Widths, bits_of};

impl Widths {
    pub(super) fn changes(self, signature: &Signature) -> bool {
        let mut types = signature.param_types().chain(signature.result_types());
        !types.all(|ty| self.is_legal(ty)) || self.returns_in_memory(signature)
    }

    fn word_count(self, params: &[Param]) -> usize {
        params.iter().map(|param| self.shape(param.ty).1).sum()
    }

    fn returns_in_memory(self, signature: &Signature) -> bool {
        let floats = signature.result_types().filter(|ty| ty.is_float()).count();
        floats.max(self.word_count(&signature.results) - floats) > self.max_results
    }

    fn split_list(self, params: &[Param]) -> Vec<Param> {
        let (mut split, mut grouped_until) = (Vec::with_capacity(params.len() + 2), 0);
        for (index, param) in params.iter().enumerate() {
            let (ty, count) = self.shape(param.ty);
            let role = match param.role {
                Role::Wide { words } => {
                    grouped_until = index + usize::from(words);
                    Role::Wide { words: self.word_count(&params[index..grouped_until]) as u16 }
                }
                _ if count > 1 && index >= grouped_until => Role::Wide { words: count as u16 },
                role => role,
            };
            split.push(Param {
                ty,
                role,
                extension: if count > 1 { Extension::None } else { param.extension },
                ..*param
            });
            split.extend(std::iter::repeat_n(Param::from(ty), count - 1));
        }
        split
    }

    pub(super) fn split_signature(self, signature: &Signature) -> Signature {
        let (mut params, mut results) = (self.split_list(&signature.params), self.split_list(&signature.results));
        let in_memory = self.returns_in_memory(signature);
        if in_memory {
            let has_one = params.iter().any(|param| param.role == Role::StructReturn);
            let role = if has_one { Role::Plain } else { Role::StructReturn };
            params.insert(0, Param { role, noalias: true, ..Type::Ptr.into() });
            results.clear();
        }
        let fixed_words = |fixed| self.word_count(&signature.params[..fixed as usize]) as u32 + u32::from(in_memory);
        Signature {
            params,
            results,
            fixed_params: signature.fixed_params.map(fixed_words),
            convention: signature.convention.clone(),
        }
    }

    /// The type and offset of each word of results that are in memory, and their size.
    fn result_layout(self, results: &[Param]) -> (Vec<(Type, i32)>, u32) {
        let mut end = 0u32;
        let place = |word: Param| {
            let bytes = word.ty.bytes(bits_of(self.offset_type));
            end = end.next_multiple_of(bytes) + bytes;
            (word.ty, (end - bytes) as i32)
        };
        (self.split_list(results).into_iter().map(place).collect(), end)
    }
}

impl Splitter<'_> {
    fn words_to_pass(&mut self, params: &[Param], values: &[Value]) -> Values {
        let words = |(param, &value): (&Param, _)| self.extended_words(value, param.extension == Extension::Sign);
        params.iter().zip(values).flat_map(words).collect()
    }

    /// The values of words that have been passed. What is in their padding is not trusted.
    fn values_received(&mut self, params: &[Param], words: &[Value]) -> Values {
        let mut words = words.iter().copied();
        let value =
            |param: &Param| self.wrap(param.ty, words.by_ref().take(self.widths.shape(param.ty).1).collect(), false);
        params.iter().map(value).collect()
    }

    /// Splits the entry's parameters, and gives the pointer for the results if there is one.
    pub(super) fn receive_params(&mut self) -> Option<Value> {
        let (f, widths) = (&mut *self.out.f, self.widths);
        if !widths.changes(&f.signature) {
            return None;
        }
        let (entry, signature) = (f.entry(), f.signature.clone());
        let originals = std::mem::take(&mut f[entry].params);
        let result_area = widths.returns_in_memory(&signature).then(|| f.add_param(entry, Type::Ptr));
        let words: Values =
            widths.split_list(&signature.params).iter().map(|word| f.add_param(entry, word.ty)).collect();
        let values = self.values_received(&signature.params, &words);
        originals.into_iter().zip(values).for_each(|(original, value)| self.define(original, value));
        result_area
    }

    pub(super) fn return_from(&mut self, inst: Inst, result_area: Option<Value>) {
        if self.widths.changes(&self.out.f.signature) {
            let (results, values) = (self.out.f.signature.results.clone(), std::mem::take(&mut self.out.f[inst].args));
            let words = self.words_to_pass(&results, &values);
            match result_area {
                Some(area) => {
                    let places = self.widths.result_layout(&results).0;
                    words.into_iter().zip(places).for_each(|(word, (_, offset))| self.store(word, area, offset));
                }
                None => self.out.f[inst].args = words,
            }
        }
        self.append(inst);
    }

    pub(super) fn split_call(&mut self, callee: Value, signature: &Signature, args: &[Value]) -> Values {
        let (mut args, split) = (self.words_to_pass(&signature.params, args), self.widths.split_signature(signature));
        let words = if self.widths.returns_in_memory(signature) {
            let (places, size) = self.widths.result_layout(&signature.results);
            let align = places.iter().map(|(ty, _)| ty.bytes(bits_of(self.widths.offset_type))).max().unwrap_or(1);
            let area = self.out.f.add_slot(size.next_multiple_of(align), align, SlotKind::Local);
            args.insert(0, area);
            self.call(callee, split, &args);
            places.into_iter().map(|(ty, offset)| self.load(ty, area, offset)).collect()
        } else {
            self.call(callee, split, &args)
        };
        self.values_received(&signature.results, &words)
    }
}
