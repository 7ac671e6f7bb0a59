//! Typed calls into JIT code.

use std::marker::PhantomData;

use flagmir_mir::{Extension, Result, Role, Signature, Type, ensure};

use crate::Jit;

mod sealed {
    pub trait Sealed {}
}
use sealed::Sealed;

/// A Rust type that C passes like one of the MIR's.
pub trait Argument: Sealed + Copy {
    #[doc(hidden)]
    const TYPE: Type;
    #[doc(hidden)]
    const EXTENSION: Extension;
}

/// An [`Argument`], or `()`.
pub trait Returned: Sealed {
    #[doc(hidden)]
    const TYPES: &[Type];
    /// What the register holds. A narrow result may come with other bits above it.
    #[doc(hidden)]
    type Raw;
    #[doc(hidden)]
    fn from_raw(raw: Self::Raw) -> Self;
}

/// A function pointer type of up to twelve [`Argument`]s.
pub trait FunctionType: Sealed {
    #[doc(hidden)]
    const PARAMS: &[(Type, Extension)];
    #[doc(hidden)]
    const RESULTS: &[Type];
}

macro_rules! values {
    ($($(<$generic:ident>)? [$rust:ty]: $ty:expr, $extension:ident, $raw:ty, $from_raw:expr;)*) => {$(
        impl$(<$generic>)? Sealed for $rust {}

        impl$(<$generic>)? Argument for $rust {
            const TYPE: Type = $ty;
            const EXTENSION: Extension = Extension::$extension;
        }

        impl$(<$generic>)? Returned for $rust {
            const TYPES: &[Type] = &[$ty];
            type Raw = $raw;

            #[inline]
            fn from_raw(raw: $raw) -> Self {
                $from_raw(raw)
            }
        }
    )*};
}

values! {
    [bool]: Type::I1, Zero, u32, |raw| raw & 1 == 1;
    [u8]: Type::I8, Zero, u32, |raw| raw as u8;
    [i8]: Type::I8, Sign, u32, |raw| raw as i8;
    [u16]: Type::I16, Zero, u32, |raw| raw as u16;
    [i16]: Type::I16, Sign, u32, |raw| raw as i16;
    [u32]: Type::I32, Zero, Self, Self::from;
    [i32]: Type::I32, Sign, Self, Self::from;
    [u64]: Type::I64, Zero, Self, Self::from;
    [i64]: Type::I64, Sign, Self, Self::from;
    [usize]: Type::Int(usize::BITS as u16), Zero, Self, Self::from;
    [isize]: Type::Int(usize::BITS as u16), Sign, Self, Self::from;
    [f32]: Type::F32, None, Self, Self::from;
    [f64]: Type::F64, None, Self, Self::from;
    <T> [*const T]: Type::Ptr, None, Self, Self::from;
    <T> [*mut T]: Type::Ptr, None, Self, Self::from;
}

impl Sealed for () {}

impl Returned for () {
    const TYPES: &[Type] = &[];
    type Raw = ();

    fn from_raw((): ()) {}
}

/// A compiled function whose signature has been checked against `F`. It borrows its [`Jit`], so it cannot outlive the
/// code:
///
/// ```compile_fail
/// fn escape(jit: flagmir_jit::Jit) -> flagmir_jit::Callable<'static, fn()> {
///     jit.function("f").unwrap()
/// }
/// ```
#[derive(Clone, Copy)]
pub struct Callable<'jit, F> {
    address: usize,
    owner: PhantomData<(&'jit Jit, F)>,
}

impl<F: FunctionType> Callable<'_, F> {
    pub(crate) fn new(address: *const u8, signature: &Signature) -> Result<Self> {
        let asked = || Signature::new(&F::PARAMS.iter().map(|&(ty, _)| ty).collect::<Vec<_>>(), F::RESULTS);
        let has_types = signature.param_types().eq(F::PARAMS.iter().map(|&(ty, _)| ty))
            && signature.result_types().eq(F::RESULTS.iter().copied());
        ensure!(has_types, "its type is {signature}, not {}", asked());
        ensure!(signature.convention.is_none(), "it has a calling convention of its own, so call its address");
        for (number, (param, &(ty, extension))) in signature.params.iter().zip(F::PARAMS).enumerate() {
            ensure!(param.role == Role::Plain, "parameter {number} is not passed as a plain {ty}");
            let agrees = ty.bits(64) >= 32 || [Extension::None, extension].contains(&param.extension);
            ensure!(agrees, "parameter {number} has the other signedness");
        }
        Ok(Self { address: address.expose_provenance(), owner: PhantomData })
    }
}

macro_rules! arities {
    () => { arities!(@one); };
    ($first:ident $First:ident $($rest:tt)*) => {
        arities!(@one $first $First $($rest)*);
        arities!($($rest)*);
    };
    (@one $($arg:ident $Arg:ident)*) => {
        impl<$($Arg: Argument,)* R: Returned> Sealed for fn($($Arg),*) -> R {}

        impl<$($Arg: Argument,)* R: Returned> FunctionType for fn($($Arg),*) -> R {
            const PARAMS: &[(Type, Extension)] = &[$(($Arg::TYPE, $Arg::EXTENSION)),*];
            const RESULTS: &[Type] = R::TYPES;
        }

        impl<$($Arg: Argument,)* R: Returned> Callable<'_, fn($($Arg),*) -> R> {
            /// # Safety
            ///
            /// The function must be defined for these arguments: it is compiled code, with no checks of its own.
            #[inline]
            #[allow(clippy::too_many_arguments)]
            pub unsafe fn call(&self, $($arg: $Arg),*) -> R {
                let code: *const () = std::ptr::with_exposed_provenance(self.address);
                // SAFETY: the code lives as long as the borrowed `Jit`, and `new` checked that this is its type.
                R::from_raw(unsafe { std::mem::transmute::<*const (), extern "C" fn($($Arg),*) -> R::Raw>(code)($($arg),*) })
            }
        }
    };
}

arities!(a A b B c C d D e E f F g G h H i I j J k K l L);
