//! The profiles and extensions that a written file may use.

use itertools::Itertools;
use vitric_ir::{Result, ensure, error};

use crate::check::Checked;
use crate::table::Need;

/// What the reader of a file supports. Where there is no list, that is everything.
#[derive(Clone, Debug, Default)]
pub struct Target {
    /// Names such as `pro_int`.
    pub profiles: Option<Vec<String>>,
    /// Names such as `bf16`.
    pub extensions: Option<Vec<String>>,
}

/// The name of a profile or an extension, as MLIR spells it.
fn spelling(need: Need) -> String {
    need.to_string().trim_start_matches("EXT-").replace('-', "_").to_lowercase()
}

fn offered(names: Option<&[String]>, profiles: bool) -> Result<Vec<Need>> {
    let all = Need::ALL.iter().copied().filter(|need| need.is_profile() == profiles).collect_vec();
    let find = |name: &String| {
        let unknown =
            || error!(Argument, "expected one of {}, got `{name}`", all.iter().copied().map(spelling).join(", "));
        all.iter().copied().find(|&need| spelling(need).eq_ignore_ascii_case(name)).ok_or_else(unknown)
    };
    names.map_or(Ok(all.clone()), |names| names.iter().filter(|name| !name.is_empty()).map(find).collect())
}

impl Target {
    pub(crate) fn admit(&self, checked: &Checked) -> Result<()> {
        let offered = [offered(self.profiles.as_deref(), true)?, offered(self.extensions.as_deref(), false)?].concat();
        let needs = checked.needs.iter().flat_map(|&need| need.profile().into_iter().chain([need])).sorted().dedup();
        let missing = needs.filter(|need| !offered.contains(need)).collect_vec();
        let first_use =
            |need: &Need| Some(format!("\n  {} is needed by {}", spelling(*need), checked.first_uses.get(need)?));
        let (names, uses) =
            (missing.iter().copied().map(spelling).join(", "), missing.iter().filter_map(first_use).join(""));
        ensure!(missing.is_empty(), Unsupported, "the graph needs what the target lacks: {names}{uses}");
        Ok(())
    }
}
