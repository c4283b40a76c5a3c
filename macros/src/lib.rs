//! The attributes on devbound's public Rust and C functions.

use proc_macro::TokenStream;
use quote::{ToTokens, quote};
use syn::{Block, ImplItem, Item, ItemFn, ReturnType, Signature, Type, Visibility, parse_macro_input, parse_quote};

/// Exports a function that returns `Result<()>` as a C function that returns a status. `build.rs` declares it so in the
/// header.
#[proc_macro_attribute]
pub fn c_function(_: TokenStream, item: TokenStream) -> TokenStream {
    let ItemFn { attrs, vis, mut sig, block } = parse_macro_input!(item as ItemFn);
    let name = sig.ident.to_string();
    sig.abi = Some(parse_quote!(extern "C"));
    sig.output = parse_quote!(-> crate::status::devbound_status);
    let body = quote!(crate::ffi::barrier::entry(#name, || -> Result<()> #block));
    quote!(#(#attrs)* #[unsafe(no_mangle)] #vis #sig { #body }).into()
}

/// Makes a function's errors start with its name. On an `impl`, it does so for each `pub fn` that returns a `Result`.
#[proc_macro_attribute]
pub fn named_errors(_: TokenStream, item: TokenStream) -> TokenStream {
    let mut item = parse_macro_input!(item as Item);
    match &mut item {
        Item::Fn(function) => name_errors("devbound", &function.sig, &mut function.block),
        Item::Impl(block) => {
            let owner = name_of(&block.self_ty).expect("the type has a name");
            for member in &mut block.items {
                if let ImplItem::Fn(function) = member
                    && matches!(function.vis, Visibility::Public(_))
                {
                    name_errors(&owner, &function.sig, &mut function.block);
                }
            }
        }
        _ => panic!("it is only for a function or an `impl`"),
    }
    item.into_token_stream().into()
}

fn name_errors(owner: &str, signature: &Signature, body: &mut Block) {
    if matches!(&signature.output, ReturnType::Type(_, returned) if name_of(returned).is_some_and(|it| it == "Result"))
    {
        let name = format!("{owner}::{}", signature.ident);
        *body = parse_quote!({ crate::error::in_function(#name, || #body) });
    }
}

fn name_of(kind: &Type) -> Option<String> {
    let Type::Path(kind) = kind else { return None };
    Some(kind.path.segments.last()?.ident.to_string())
}
