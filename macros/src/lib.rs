//! An attribute for devbound's public Rust interface.

use proc_macro::TokenStream;
use quote::ToTokens;
use syn::{Block, ImplItem, Item, ReturnType, Signature, Type, Visibility, parse_macro_input, parse_quote};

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
