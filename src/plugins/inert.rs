//! kube-scheduler's plugins that berth lacks. A config may name them, and their arguments are checked.

use crate::{
    config::Point::{Filter, PostFilter, PreBind, PreEnqueue, PreFilter, Reserve},
    framework::{Descriptor, PluginParts},
};

pub(super) const DYNAMIC_RESOURCES: Descriptor =
    Descriptor::new("DynamicResources", &[PreEnqueue, PreFilter, Filter, PostFilter, Reserve, PreBind], |args, _| {
        let [timeout] = args.args(["filterTimeout"])?;
        timeout.duration()?;
        Ok(PluginParts::default())
    })
    .inert("berth does not place pods that have resource claims");
