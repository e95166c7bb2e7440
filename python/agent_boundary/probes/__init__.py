"""Adapters for `harness verify`: `harness verify -- python -m agent_boundary.probes NAME [--wrapped]`."""
