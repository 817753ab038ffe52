//! Parses CEL that users have written.

use std::thread;

use cel::{common::ast::IdedExpr, parser::Parser};

/// Parses the source, and gives the tree to `check`, which has to refuse one that is too deep to keep.
///
/// The parser's limit on recursion does not cover a chain such as `a.b.c`, which only the length bounds. So both run on a
/// thread with a large stack. An error is worded to follow the name of the expression.
pub(crate) fn parse_cel<T: Send>(
    source: &str,
    max_bytes: usize,
    parser: impl FnOnce() -> Parser + Send,
    check: impl FnOnce(IdedExpr) -> Result<T, String> + Send,
) -> Result<T, String> {
    if source.len() > max_bytes {
        return Err(format!("is longer than the limit of {max_bytes} bytes"));
    }
    let parse = || {
        check(parser().parse(source).map_err(|errors| {
            let first =
                errors.errors.first().map(|it| format!("line {}, column {}: {:.200}", it.pos.0, it.pos.1, it.msg));
            format!("is not CEL: {}", first.unwrap_or_default())
        })?)
    };
    let roomy = thread::Builder::new().stack_size(256 << 20);
    thread::scope(|scope| roomy.spawn_scoped(scope, parse).ok()?.join().ok()).ok_or("could not be parsed")?
}
