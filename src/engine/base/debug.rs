//! `Debug` for public types that hold closures, threads or a user's types.

/// Shows the type's name and the listed fields, and asks nothing of its parameters.
macro_rules! impl_debug {
    ($name:ident $(<$($parameter:tt),*>)? { $($field:ident),* } $($bounds:tt)*) => {
        impl $(<$($parameter),*>)? std::fmt::Debug for $name $(<$($parameter),*>)? $($bounds)* {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name))
                    $(.field(stringify!($field), &self.$field))*
                    .finish_non_exhaustive()
            }
        }
    };
}

pub(crate) use impl_debug;
