mod proofs;
mod reading;

use std::sync::Arc;

use itertools::Itertools;

use super::*;

/// A wrapper with one kernel `k`. Its parameters are listed as in `in_ptr0: *fp32, xnumel: i32`.
fn wrapper(parameters: &str, body: &str) -> String {
    let entries = parameters.split(", ").map(|it| format!("'{}'", it.replace(": ", "': '"))).join(", ");
    let body = body.lines().map(|line| format!("        {line}")).join("\n");
    format!(
        "async_compile.triton('k', '''\n    @triton_heuristics.pointwise(\n        triton_meta={{'signature': {{{entries}, \
         'XBLOCK': 'constexpr', 'R0_BLOCK': 'constexpr'}}}},\n    )\n    @triton.jit\n    def k(parameters):\n{body}\n    ''')\n    \
         uint32_t grid_0 = ((xnumel + (128 - 1)) / (128));\n}}"
    )
}

/// `body` has the masked axis `x`.
fn read(parameters: &str, body: &str) -> Result<Arc<Kernel>, String> {
    let start =
        "xoffset = tl.program_id(0) * XBLOCK\nxindex = xoffset + tl.arange(0, XBLOCK)[:]\nxmask = xindex < xnumel";
    Sources::in_wrapper(&wrapper(parameters, &format!("{start}\n{body}"))).kernel("k").cloned().map_err(String::from)
}
