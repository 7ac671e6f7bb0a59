//! Addressing modes, loads and stores.

use flagmir_mir::target::Conventions;
use flagmir_mir::{Effects, Emit, Inst, InstData, Op, Type, Value, Values};

use super::Selector;
use crate::x86_64::registers::CF;
use crate::x86_64::table::{Address, Form, Mn, Size, Write};
use crate::x86_64::{Level, flags};

impl Selector<'_, '_> {
    /// Offsets stay this small, so that a frame's size can be added to them.
    const MOST_OFFSET: i128 = 1 << 29;

    fn fold_offset(&self, address: &mut Address, constant: Value, scale: u8) -> bool {
        let sum = self.f().signed(constant).map(|constant| i128::from(address.offset) + constant * i128::from(scale));
        let fits = sum.filter(|sum| sum.abs() < Self::MOST_OFFSET);
        fits.inspect(|&sum| address.offset = sum as i32).is_some()
    }

    /// Sets the index, folding a shift into the scale.
    pub(super) fn fold_index(&self, address: &mut Address, index: Value) {
        address.index = index;
        if let Some([scaled, count]) = self.s.local(index, Op::Shl)
            && let Some(count @ 1..=3) = self.f().signed(count)
        {
            (address.index, address.scale) = (scaled, 1 << count);
        }
        if let Some([rest, constant]) = self.s.local(address.index, Op::Add)
            && self.s.has_one_use(address.index)
            && self.fold_offset(address, constant, address.scale)
        {
            address.index = rest;
        }
    }

    /// `base + offset`, with as much of `base`'s arithmetic as one operand can do.
    pub(super) fn address(&mut self, base: Value, offset: i32) -> Address {
        let mut address = Address::new(self.s.out.f, base, offset);
        let no_index = address.index;
        while let Some([pointer, bytes]) = self.s.local(address.base, Op::PtrAdd) {
            if self.f().ty(bytes) != Type::I64 {
                break;
            }
            if !self.fold_offset(&mut address, bytes, 1) {
                if address.index != no_index {
                    break;
                }
                self.fold_index(&mut address, bytes);
            }
            address.base = pointer;
        }
        address
    }

    /// The memory operand of a load or a store.
    pub(super) fn address_of(&mut self, access: Inst) -> Address {
        let data = &self.f()[access];
        self.address(data.args[data.args.len() - 1], data.offset)
    }

    /// Moves an instruction that has a plain base as its memory operand to `access`'s address.
    fn access(&mut self, access: Inst, mut data: InstData) -> InstData {
        let address = self.address_of(access);
        (data.args[0], data.args[1]) = (address.base, address.index);
        InstData { scale: address.scale, offset: address.offset, volatile: self.f()[access].volatile, ..data }
    }

    pub(super) fn load(&mut self, inst: Inst, ty: Type) -> Value {
        let pointer = self.f().arg(inst, 0);
        let data = self.x86.load(self.s.out.f, ty, pointer, 0);
        let data = self.access(inst, data);
        let loaded = self.s.out.make(data, ty);
        if ty != Type::I1 {
            return loaded;
        }
        let one = self.s.out.int(Type::I64, 1);
        self.make(Mn::And.key(Size::D, Form::Ri), &[loaded, one], ty)
    }

    /// The operation between a load and a store back to the same place, if one instruction can do all three.
    fn change_in_place(&self, store: Inst) -> Option<Inst> {
        let (f, value) = (self.f(), self.f().arg(store, 0));
        let is_plain = self.s.has_one_use(value) && !f[store].volatile && matches!(f.ty(value), Type::Int(8..));
        let change = self.s.local_producer(value).filter(|_| is_plain)?;
        let has_form = match f[change].op {
            // ADCX and ADOX have no such form, and an addition may need them.
            Op::AddC => self.x86.level < Level::Adx,
            op => matches!(op, Op::Add | Op::Sub | Op::SubB | Op::And | Op::Or | Op::Xor),
        };
        let between = self.s.since(change);
        let can_rise = between.len() <= 8 && between.iter().all(|&inst| f[inst].effects(None) == Effects::Pure);
        (has_form && can_rise).then(|| self.other_operand(change, store)).flatten().map(|_| change)
    }

    /// The operand that is applied to what the store overwrites.
    fn other_operand(&self, change: Inst, store: Inst) -> Option<Value> {
        let (f, [a, b]) = (self.f(), self.f().args(change));
        let is_same_place = |load| (f.arg(load, 0), f[load].offset) == (f.arg(store, 1), f[store].offset);
        let is_old = |operand| self.s.foldable_load(operand).is_some_and(is_same_place);
        if is_old(a) { Some(b) } else { (f[change].op.commutes() && is_old(b)).then_some(a) }
    }

    pub(super) fn modify_in_place(&mut self, change: Inst, store: Inst) {
        let (f, other) = (self.f(), self.other_operand(change, store).expect("the store found it"));
        let carry_in = f[change].args.get(2).map(|&bit| f.resolve(bit)).filter(|&bit| !f.is_zero(bit));
        let mn = match (f[change].op, carry_in) {
            (Op::AddC, Some(_)) => Mn::Adc,
            (Op::SubB, Some(_)) => Mn::Sbb,
            (Op::Add | Op::AddC, _) => Mn::Add,
            (Op::Sub | Op::SubB, _) => Mn::Sub,
            (Op::And, _) => Mn::And,
            (Op::Or, _) => Mn::Or,
            _ => Mn::Xor,
        };
        let (size, carry_out) = (Size::of(f.ty(other)), f[change].results.get(1).copied());
        let (form, other) = self.immediate(other).map_or((Form::Mr, other), |constant| (Form::Mi, constant));
        let operands: Values = [other].into_iter().chain(carry_in.map(|bit| self.carry(bit))).collect();
        let data = self.address_of(store).between(mn.key(size, form), &[], &operands);
        let modified = self.s.out.emit(data, &[]);
        if let Some(carry_out) = carry_out.filter(|&carry_out| self.s.is_needed(carry_out)) {
            let flag = self.s.out.flag(modified, CF);
            let bit = flags::save(&mut self.s.out, flag, false);
            self.s.out.f.replace(carry_out, bit);
        }
    }

    pub(super) fn store(&mut self, inst: Inst) {
        let [value, pointer] = self.f().args(inst);
        let ty = self.f().ty(value);
        if let Some(change) = self.change_in_place(inst) {
            return self.s.defer_to(change);
        }
        let data = match self.immediate(value) {
            Some(constant) => {
                Address::new(self.s.out.f, pointer, 0).between(Mn::Mov.key(Size::of(ty), Form::Mi), &[], &[constant])
            }
            None => self.x86.store(self.s.out.f, ty, value, pointer, 0),
        };
        let data = self.access(inst, data);
        self.s.out.emit(data, &[]);
    }
}
