"""Running environments and independent jobs on Ray. See docs/cluster.md."""
