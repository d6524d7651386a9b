//! `vitric devices`.

use vitric::{Device, DeviceInfo, Result};

use crate::print;

pub fn execute() -> Result<()> {
    let chosen = Device::auto().map(|device| device.id()).ok();
    Device::list().into_iter().try_for_each(|DeviceInfo { id, description, unusable, .. }| {
        let remark = match unusable {
            Some(reason) => format!(" [unusable: {reason}]"),
            None if chosen == Some(id) => " [auto]".into(),
            None => String::new(),
        };
        print(format_args!("{id:<10} {}", (description + &remark).trim_start()))
    })
}
