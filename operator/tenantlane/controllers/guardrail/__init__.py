"""The guardrail controller: evaluates the rules and publishes the findings."""
