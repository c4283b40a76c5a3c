//! The launches in a model's generated C++. Each kernel has a function there that works out its grid and launches it.

use std::collections::HashMap;

use memchr::memmem;

use super::expression::split_list;

const OPENING: &str = " void call_";

pub struct Launcher<'s> {
    parameters: Vec<&'s str>,
    /// Those of the parameters that it passes on in 32 bits.
    narrowed: Vec<&'s str>,
    /// Whether it divides by a count of blocks, which is zero for an empty tensor.
    pub divides_by_blocks: bool,
}

pub struct Launchers<'s>(HashMap<&'s str, Launcher<'s>>);

pub struct Launch<'s> {
    pub kernel: &'s str,
    pub launcher: &'s Launcher<'s>,
    pub arguments: Vec<&'s str>,
}

impl<'s> Launchers<'s> {
    pub fn of(source: &'s str) -> Self {
        let starts = Vec::from_iter(memmem::find_iter(source.as_bytes(), OPENING).chain([source.len()]));
        let launcher = |pair: &[usize]| {
            let (kernel, function) =
                source[pair[0] + OPENING.len()..pair[1].max(pair[0] + OPENING.len())].split_once('(')?;
            Some((kernel, Launcher::read(function)))
        };
        Self(starts.windows(2).filter_map(launcher).collect())
    }

    /// Reads `call_KERNEL(ARGUMENTS);`.
    pub fn launch(&'s self, line: &'s str) -> Option<Launch<'s>> {
        let (kernel, arguments) = line.trim_start().strip_prefix("call_")?.split_once('(')?;
        Some(Launch { kernel, launcher: self.0.get(kernel)?, arguments: split_list(arguments) })
    }
}

impl<'s> Launcher<'s> {
    /// `function` starts at its parameters.
    fn read(function: &'s str) -> Self {
        let find = |text: &str, mark| memmem::find(text.as_bytes(), mark);
        let function = &function[..find(function, b"\n}").unwrap_or(function.len())];
        let code = &function[find(function, b"*/").unwrap_or(0)..];
        let narrowed = |line: &'s str| line.trim().strip_prefix("int32_t var_")?.split_once(" = ")?.1.strip_suffix(';');
        Self {
            parameters: split_list(function).into_iter().filter_map(|parameter| parameter.rsplit(' ').next()).collect(),
            narrowed: code.lines().filter_map(narrowed).collect(),
            divides_by_blocks: code.contains("/ (y_grid_div_)") && !code.contains("y_grid_div_ == 0"),
        }
    }
}

impl<'s> Launch<'s> {
    pub fn parameters(&self) -> impl Iterator<Item = &'s str> {
        self.launcher.parameters.iter().copied()
    }

    pub fn argument(&self, parameter: &str) -> Option<&'s str> {
        self.arguments.get(self.parameters().position(|name| name == parameter)?).copied()
    }

    /// The arguments that reach the kernel in 32 bits.
    pub fn narrowed(&self) -> impl Iterator<Item = &'s str> {
        self.launcher.narrowed.iter().filter_map(|parameter| self.argument(parameter))
    }
}

/// The kernel that is launched with the most shared memory, and how many bytes that is.
pub fn most_shared_memory(source: &str) -> Option<(&str, u32)> {
    const PLACE_OF_BYTES: usize = 5;
    let launches = source.split("launchKernel(kernels_.").skip(1).filter_map(|rest| {
        let arguments = Vec::from_iter(rest.split(',').take(PLACE_OF_BYTES + 1));
        Some((arguments[0], arguments.get(PLACE_OF_BYTES)?.trim().parse().ok()?))
    });
    launches.max_by_key(|&(_, bytes)| bytes)
}
