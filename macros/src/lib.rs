//! The tuple attribute of Microburst. Use it as `microburst::tuple`, where it is documented.

mod archive;
mod key;
mod model;
mod twin;

use proc_macro::TokenStream;
use quote::quote;
use syn::{DeriveInput, parse_macro_input};

use model::Model;

/// Makes a struct or an enum a tuple type.
#[proc_macro_attribute]
pub fn tuple(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let item = parse_macro_input!(item as DeriveInput);
    let expand = |model: Model| {
        let parts = [archive::expand(&model), key::expand(&model), twin::expand(&model)];
        quote!(#(#parts)*)
    };
    Model::parse(arguments.into(), item).map_or_else(syn::Error::into_compile_error, expand).into()
}
