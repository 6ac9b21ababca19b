"""The desired levels and schemas of a lane, and admission of lanes. No I/O."""
