"""The results of explain, plan and import, as data. No I/O."""
