//! Imports between the crate's top-level modules run one way.

use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};

/// A module may use only those before it. Names that are joined by a slash may not use each other.
const ORDER: &str = "model config device_selector cache fairness formula framework plugins sdk plugin placement consolidation eviction engine wire \
                     report explain live/sim snapshot cli";

fn rank(module: &str) -> Option<usize> {
    ORDER.split(' ').position(|names| names.split('/').any(|name| name == module))
}

fn is_word(token: Option<&TokenTree>, word: &str) -> bool {
    matches!(token, Some(TokenTree::Ident(ident)) if ident == word)
}

/// The first name of each path in `a::b` or `{a::b, c}`.
fn first_names(token: &TokenTree) -> Vec<String> {
    let TokenTree::Group(group) = token else { return vec![token.to_string()] };
    let tokens = Vec::from_iter(group.stream());
    tokens.split(|token| token.to_string() == ",").filter_map(|path| path.first()).flat_map(first_names).collect()
}

/// The names that the code looks up in the crate's root. `depth` is how many modules lie between the two.
fn used_modules(code: TokenStream, depth: usize) -> Vec<String> {
    let (tokens, mut used) = (Vec::from_iter(code), Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        // `::` is two tokens, so the names of a path are three apart.
        let supers = tokens[index..].iter().step_by(3).take_while(|token| is_word(Some(token), "super")).count();
        let to_root = if is_word(Some(token), "crate") {
            1
        } else if supers == depth {
            supers
        } else {
            0
        };
        if to_root > 0 && tokens.get(index + 1).is_some_and(|next| next.to_string() == ":") {
            used.extend(tokens.get(index + 3 * to_root).into_iter().flat_map(first_names));
        }
        let before = |distance| index.checked_sub(distance).and_then(|index| tokens.get(index));
        match token {
            TokenTree::Group(_) if is_word(before(2), "mod") && is_word(before(1), "tests") => {}
            TokenTree::Group(group) => {
                used.extend(used_modules(group.stream(), depth + usize::from(is_word(before(2), "mod"))));
            }
            _ => {}
        }
    }
    used
}

#[test]
fn every_way_to_name_a_module_is_found() {
    let code = "use crate::{a::{x, y}, b}; pub(crate) fn f() { crate::c::g(); super::own(); super::super::d::h() } mod tests { use crate::e; }";
    assert_eq!(used_modules(code.parse().unwrap(), 2), ["a", "b", "c", "d"]);
}

/// Tests are left out: they build their inputs with the outer modules.
#[test]
fn no_module_uses_a_later_one() {
    let (src, mut faults) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
    for entry in walkdir::WalkDir::new(&src) {
        let path = entry.unwrap().into_path();
        let relative = path.strip_prefix(&src).unwrap().with_extension("");
        let modules = Vec::from_iter(relative.iter().map(|name| name.to_str().unwrap()).filter(|name| *name != "mod"));
        let is_checked = |name: &&str| !["lib", "main", "tests", "fixtures", "fuzz"].contains(name);
        if path.extension().is_none_or(|extension| extension != "rs") || !modules.iter().all(is_checked) {
            continue;
        }
        let own = rank(modules[0]).unwrap_or_else(|| panic!("add {} to ORDER", modules[0]));
        for used in used_modules(std::fs::read_to_string(&path).unwrap().parse().unwrap(), modules.len()) {
            if used != modules[0] && rank(&used).is_none_or(|rank| rank >= own) {
                faults.push(format!("src/{}.rs uses {used}", relative.display()));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
