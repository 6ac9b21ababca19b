"""The guardrail rules, each of which returns findings. No I/O."""
